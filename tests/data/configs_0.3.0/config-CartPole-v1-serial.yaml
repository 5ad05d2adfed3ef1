algorithm: dqn
seed: 0
runtime: serial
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
  - 16
  - 32
  - 32
  hidden: 64
  dueling: true
  atoms: null
  noisy: false
  layer_norm: true
  centre_input: true
  input_scale: 1.0
  still_scale: 1.0
  head_init_scale: 0.1
actors:
  count: 1
  envs: 32
  threads: 1
  device: cpu
  exploration: ladder
  epsilon: 0.5
  ladder_exponent: 4.0
  epsilon_final: 0.1
  anneal_env_steps: 1000000
  chunk_length: 64
  target_pass: false
replay:
  capacity: 100000
  max_bytes: 12330000000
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
  optimizer_eps: 1e-05
  gamma: 0.99
  n_step: 3
  double: true
  loss: huber
  huber_delta: 100.0
  max_grad_norm: 10.0
  target_period: 25
  target_tau: null
  average_updates: 200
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
