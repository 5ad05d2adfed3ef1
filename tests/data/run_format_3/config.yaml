algorithm: dqn
seed: 0
runtime: serial
redis_url: null
wandb_project: null
log_seconds: 0.1
env:
  id: pong
  sticky_actions: 0.0
  max_noops: 30
  max_episode_frames: 50000
  life_loss_terminal: true
  clip_rewards: true
network:
  encoder: null
  torso: nature
  channels:
  - 2
  - 2
  - 2
  hidden: 4
  dueling: true
  atoms: null
  noisy: false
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
  chunk_length: 32
  target_pass: false
replay:
  capacity: 2000
  max_bytes: 12392000000
  warmup: 100
  ratio: 3.0
  prioritized: true
  alpha: 0.5
  beta: 0.4
  beta_final: 1.0
  beta_anneal_updates: 500000
learner:
  objective: null
  batch_size: 64
  lr: 0.0005
  lr_decay: false
  optimizer: adam
  optimizer_eps: 1e-05
  gamma: 0.99
  n_step: 7
  double: true
  loss: huber
  huber_delta: 1.0
  max_grad_norm: 10.0
  target_period: 50
  target_tau: null
  average_updates: 200
  device: cpu
  threads: 1
  precision: float32
  cuda_graph: true
  decode: arrival
  prefetch_samples: 1024
eval:
  episodes: 1
  epsilon: 0.001
  max_episode_frames: 400
  every_frames: null
  time_share: 0.0
  threads: 2
stop:
  frames: 2400
  minutes: null
  score: null
checkpoint:
  every_seconds: 60.0
  keep: 3
  replay: true
recovery:
  retries: 4
  stall_seconds: 300.0
