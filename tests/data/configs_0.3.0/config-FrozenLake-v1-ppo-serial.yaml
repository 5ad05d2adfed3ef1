algorithm: ppo
seed: 0
runtime: serial
dashboard: false
redis_url: null
wandb_project: null
log_seconds: 5.0
env:
  id: FrozenLake-v1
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
  shared_trunk: false
  layer_norm: false
  centre_input: true
  input_scale: 1.0
  still_scale: 1.0
  head_init_scale: 0.01
actors:
  count: 1
  envs: 16
  threads: 1
  device: cpu
  chunk_length: 64
learner:
  batch_size: 128
  lr: 0.001
  lr_decay: true
  optimizer: adam
  optimizer_eps: 1e-05
  gamma: 0.99
  max_grad_norm: 0.5
  average_updates: null
  device: cpu
  threads: 1
  precision: mixed
  cuda_graph: false
rollout:
  env_steps: 1024
  epochs: 4
  gae_lambda: 0.95
  max_lag: 1
ppo:
  objective: clip
  clip: 0.2
  entropy_weight: 0.01
  value_weight: 0.5
eval:
  episodes: 10
  confirm_episodes: 30
  greedy: true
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
recovery:
  hang_seconds: 15.0
  retries: 4
  stall_seconds: 300.0
