# On top of all.gym.yaml. An update is so cheap here that plain n-step returns and Adam are the quickest.
network:
  torso: nature
  channels: [16, 32, 32]
  bins: null
actors:
  epsilon: 0.5
  ladder_exponent: 4
replay:
  beta_anneal_updates: 30_000
learner:
  optimizer: adam
  lr: 1e-3
  lr_settle_updates: null
  optimizer_eps: 1e-5
  td_lambda: null
  n_step: 3
  max_grad_norm: 10
  target_period: 25
  average_updates: 200
  follow_average: false
