# What `fast` changes when the learner has a GPU, for a budget of 200M frames. The discount, the ratio, the
# exponent of priorities, and about the last rate and the target's age are those of
# Beyond the Rainbow (Clark et al., 2025).
network:
  channels: [64, 64, 128]
  hidden: 512
replay:
  warmup: 20_000
  ratio: 4
  alpha: 0.2
learner:
  batch_size: 512
  lr: 5e-4
  lr_settle_updates: 10_000 # to 8e-5 at the end of the budget
  gamma: 0.997
  target_period: 128
  average_updates: 200
  publish_seconds: 0.5
eval:
  time_share: 0.04
stop:
  frames: 200e6
