# What every preset changes for an environment that is not Atari: no Atari protocol, and a small task's sizes.
env:
  action_masks: true
  max_noops: 0
  life_loss_terminal: false
  clip_rewards: false
  max_episode_frames: 50_000
network:
  hidden: 64
  input_scale: 1
  still_scale: 1
  centre_input: true
  support: null
  small_rewards: true
actors:
  device: cpu
replay:
  capacity: 100_000
  warmup: 2_000
  ratio: 8
learner:
  batch_size: 128
  target_period: 50
  huber_delta: 100 # at 1, errors from unclipped rewards would be cut so often that values come out wrong
  cuda_graph: false
  publish_seconds: 0.1
  prefetch_samples: 2048
eval:
  episodes: 10
  epsilon: 0
  max_episode_frames: 50_000
stop:
  frames: 500_000
