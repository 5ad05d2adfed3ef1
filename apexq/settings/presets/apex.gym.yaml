# On top of all.gym.yaml.
learner:
  lr: 5e-4
