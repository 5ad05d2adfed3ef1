# On top of all.image.yaml: most of Atari's recipe.
network:
  torso: compact
replay:
  capacity: auto
  warmup: 2_000
learner:
  optimizer: soap
  lr: 1e-3
  lr_settle_updates: 20_000
  optimizer_eps: 1e-8
  td_lambda: 0.8
  td_lambda_updates: 5_000
  max_grad_norm: null
  target_period: 10
  average_updates: 60
  follow_average: true
  prefetch_samples: auto
