# On top of all.gym.yaml.
network:
  support: [-100, 100] # all that rewards within [-1, 1] can add up to
replay:
  beta_anneal_updates: 30_000
learner:
  lr: 1e-3
