# What `fast` changes when the learner has a GPU.
network:
  channels: [32, 64, 64]
  hidden: 512
replay:
  warmup: 20_000
  ratio: 8
learner:
  batch_size: 512
  publish_seconds: 0.5
eval:
  time_share: 0.04
stop:
  frames: 200e6
