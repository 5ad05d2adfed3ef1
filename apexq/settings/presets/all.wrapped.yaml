# What every preset changes for an Atari environment that the user has wrapped. The rest stays Atari's.
env:
  action_masks: true
  max_noops: 0
  life_loss_terminal: false
actors:
  device: cpu
learner:
  cuda_graph: false
stop:
  frames: 10e6 # a frame is one of its steps
