# Rainbow (Hessel et al., 2018). Double Q-learning, dueling, priorities and 3-step returns are defaults.
env:
  life_loss_terminal: true
  max_episode_frames: 108_000
network:
  atoms: 51
  noisy: true
actors:
  target_pass: false
replay:
  capacity: 1e6
  warmup: 20_000 # 80,000 frames
  ratio: 8 # a batch of 32 every 4 env steps
  alpha: 0.5
  beta_anneal_updates: 12.5e6 # 200M frames
learner:
  batch_size: 32
  optimizer: adam
  optimizer_eps: 1.5e-4
  max_grad_norm: null
  target_period: 2000 # 32,000 frames
