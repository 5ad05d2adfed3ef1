# On top of all.gym.yaml.
replay:
  beta_anneal_updates: 30_000
learner:
  lr: 1e-3
