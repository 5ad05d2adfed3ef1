# On top of all.gym.yaml.
network:
  layer_norm: true
actors:
  chunk_length: 96
  epsilon: 0.5
  ladder_exponent: 4
replay:
  ratio: 16
learner:
  batch_size: 512
  sequence: 32
  burn_in: 8
  lr: 1e-3
  optimizer_eps: 1e-5
  gamma: 0.99
  target_period: 25
  average_updates: 100
recovery:
  hang_seconds: auto
