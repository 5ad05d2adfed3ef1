# On top of all.gym.yaml.
actors:
  anneal_env_steps: 20_000
learner:
  lr: 1e-3
