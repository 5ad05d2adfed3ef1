# Beyond the Rainbow (Clark et al., 2025). Dueling, priorities and 3-step returns are defaults.
env:
  max_episode_frames: 108_000
network:
  torso: btr
  quantiles: 8
  noisy: with_epsilon
actors:
  exploration: anneal
  epsilon: 1
  epsilon_final: 0.01
  anneal_env_steps: 4e6 # the same area as the authors' exponential decay, over 2M steps
  target_pass: false
replay:
  capacity: 1_048_576
  warmup: 200_000
  ratio: 4 # a batch of 256 for each 64 env steps
  alpha: 0.2
  beta: 0.45
learner:
  batch_size: 256
  optimizer: adam
  lr: 1e-4
  optimizer_eps: 1.953125e-5 # 0.005/256
  gamma: 0.997
  munchausen: 0.9
  max_grad_norm: 10
  target_period: 500
recovery:
  hang_seconds: 120 # one update can take a laptop many seconds
