# On top of all.gym.yaml.
actors:
  epsilon: 0.5
  ladder_exponent: 4
replay:
  beta_anneal_updates: 30_000
learner:
  lr: 1e-3
  n_step: 3
  target_period: 25
