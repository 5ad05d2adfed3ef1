# PPO (Schulman et al., 2017), with the values of CleanRL's Atari version.
algorithm: ppo
env:
  life_loss_terminal: true
  max_episode_frames: 108_000
network:
  head_init_scale: 0.01
actors:
  chunk_length: 128
learner:
  batch_size: 256
  optimizer: adam
  lr: 2.5e-4
  lr_decay: true
  optimizer_eps: 1e-5
  max_grad_norm: 0.5
stop:
  frames: 40e6
