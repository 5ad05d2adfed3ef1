algorithm: dqn
seed: 0
runtime: ray
dashboard: false
redis_url: null
wandb_project: null
log_seconds: 5.0
env:
  id: CartPole-v1
  sticky_actions: 0.0
  max_noops: 0
  max_episode_frames: 50000
  life_loss_terminal: false
  clip_rewards: false
network:
  encoder: null
  torso: nature
  channels:
  - 32
  - 64
  - 64
  hidden: 64
  dueling: true
  atoms: 51
  support:
  - -100.0
  - 100.0
  noisy: true
  noisy_sigma: 0.5
  layer_norm: false
  centre_input: true
  input_scale: 1.0
  still_scale: 1.0
  head_init_scale: 1.0
actors:
  count: 1
  envs: 32
  threads: 1
  device: cpu
  chunk_length: 64
  target_pass: false
replay:
  capacity: 100000
  max_bytes: 11477000000
  warmup: 2000
  ratio: 8.0
  prioritized: true
  alpha: 0.5
  beta: 0.4
  beta_final: 1.0
  beta_anneal_updates: 30000
learner:
  batch_size: 128
  lr: 0.001
  lr_decay: false
  optimizer: adam
  optimizer_eps: 0.00015
  gamma: 0.99
  n_step: 3
  double: true
  max_grad_norm: null
  target_period: 50
  target_tau: null
  average_updates: null
  device: cpu
  threads: 1
  precision: mixed
  cuda_graph: false
  decode: arrival
  prefetch_samples: 2048
  publish_seconds: 0.1
eval:
  episodes: 10
  confirm_episodes: 30
  epsilon: 0.0
  max_episode_frames: 50000
  time_share: 0.1
  threads: 2
stop:
  frames: 500000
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
