# On top of the .gym files, for a task that shows an image.
network:
  hidden: 128
replay:
  warmup: 5_000
  ratio: 4
learner:
  lr: 2.5e-4
  target_period: 200
  publish_seconds: 0.25
stop:
  frames: 5e6
