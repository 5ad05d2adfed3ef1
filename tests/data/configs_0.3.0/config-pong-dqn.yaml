algorithm: dqn
seed: 0
runtime: ray
dashboard: false
redis_url: null
wandb_project: null
log_seconds: 5.0
env:
  id: pong
  sticky_actions: 0.0
  max_noops: 30
  max_episode_frames: 108000
  life_loss_terminal: true
  clip_rewards: true
network:
  encoder: null
  torso: nature
  channels:
  - 32
  - 64
  - 64
  hidden: 512
  dueling: false
  atoms: null
  noisy: false
  layer_norm: false
  centre_input: false
  input_scale: 1.0
  still_scale: 1.0
  head_init_scale: 1.0
actors:
  count: 1
  envs: 32
  threads: 1
  device: cpu
  exploration: anneal
  epsilon: 1.0
  ladder_exponent: 7.0
  epsilon_final: 0.1
  anneal_env_steps: 1000000
  chunk_length: 64
  target_pass: true
replay:
  capacity: 1000000
  max_bytes: 7892000000
  warmup: 50000
  ratio: 8.0
  prioritized: false
  alpha: 0.6
  beta: 0.4
  beta_final: 1.0
  beta_anneal_updates: null
learner:
  batch_size: 32
  lr: 0.00025
  lr_decay: false
  optimizer: rmsprop
  optimizer_eps: 9.765625e-06
  gamma: 0.99
  n_step: 1
  double: false
  loss: huber
  huber_delta: 1.0
  max_grad_norm: null
  target_period: 2500
  target_tau: null
  average_updates: null
  device: cpu
  threads: 1
  precision: mixed
  cuda_graph: true
  decode: arrival
  prefetch_samples: 1024
  publish_seconds: 1.0
eval:
  episodes: 10
  confirm_episodes: 30
  epsilon: 0.05
  max_episode_frames: 108000
  time_share: 0.1
  threads: 2
stop:
  frames: 200000000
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
