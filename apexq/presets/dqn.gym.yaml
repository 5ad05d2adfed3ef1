# On top of all.gym.yaml.
actors:
  anneal_env_steps: 20_000
learner:
  batch_size: 32
  lr: 1e-3
  target_period: 100
