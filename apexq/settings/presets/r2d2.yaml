# R2D2 (Kapturowski et al., 2019). The rest is Ape-X's.
env:
  clip_rewards: false
  max_episode_frames: 108_000
network:
  recurrent: true
actors:
  chunk_length: 400 # ten sequences, of which the first has no burn-in
replay:
  alpha: 0.9
  beta: 0.6
learner:
  batch_size: 5120 # 64 sequences
  sequence: 80
  burn_in: 40
  optimizer: adam
  lr: 1e-4
  optimizer_eps: 1e-3
  gamma: 0.997
  n_step: 5
  rescale: true
  loss: squared
recovery:
  hang_seconds: 120 # one update can take a laptop many seconds
