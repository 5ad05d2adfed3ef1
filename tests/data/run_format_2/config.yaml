seed: 0
runtime: serial
dashboard: false
redis_url: null
log_seconds: 5.0
env:
  id: pong
  sticky_actions: 0.0
  max_noops: 30
  max_episode_frames: 50000
  life_loss_terminal: true
network:
  channels:
  - 2
  - 2
  - 2
  hidden: 4
  dueling: true
  layer_norm: true
  centre_input: true
  input_scale: 48.0
  still_scale: 0.25
  head_init_scale: 0.1
actors:
  count: 1
  envs: 2
  threads: 1
  device: cpu
  exploration: ladder
  epsilon: 0.2
  ladder_exponent: 7.0
  epsilon_final: 0.1
  anneal_env_steps: 1000000
  chunk_length: 32
  target_pass: false
replay:
  capacity: 2000
  max_bytes: 12391000000
  warmup: 100
  ratio: 3.0
  prioritized: true
  alpha: 0.5
  beta: 0.4
  beta_final: 1.0
  beta_anneal_updates: 500000
learner:
  batch_size: 64
  lr: 0.0005
  optimizer: adam
  optimizer_eps: 1e-05
  gamma: 0.99
  n_step: 7
  double: true
  huber_delta: 1.0
  max_grad_norm: 10.0
  target_period: 50
  average_updates: 200
  device: cpu
  threads: 1
  precision: float32
  cuda_graph: true
  decode: arrival
  prefetch_samples: 1024
  publish_seconds: 0.25
eval:
  episodes: 1
  confirm_episodes: 30
  epsilon: 0.001
  max_episode_frames: 400
  time_share: 0.1
  threads: 1
stop:
  frames: 2400
  minutes: null
  score: null
checkpoint:
  every_seconds: 60.0
  keep: 3
  replay: true
recovery:
  hang_seconds: 15.0
  retries: 4
  stall_seconds: 300.0
