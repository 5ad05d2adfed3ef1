# TRPO (Schulman et al., 2015) with GAE. The optimizer's settings are the critic's.
algorithm: trpo
env:
  life_loss_terminal: true
  max_episode_frames: 108_000
network:
  channels: [16, 32, 32]
  hidden: 256
  # The input of `fast`. From plain frames all states look alike, and each step only shifts the policy at random.
  layer_norm: true
  centre_input: true
  input_scale: 48
  still_scale: 0.25
  head_init_scale: 0.01
actors:
  chunk_length: 128
rollout:
  env_steps: 2048
  epochs: 2
learner:
  batch_size: 256
  optimizer: adam
  lr: 2.5e-4
  optimizer_eps: 1e-5
  max_grad_norm: null
  precision: float32 # conjugate gradients need exact products
trpo:
  damping: 0.01
  fisher_samples: 256
stop:
  frames: 40e6
