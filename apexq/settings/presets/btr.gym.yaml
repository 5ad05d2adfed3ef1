# On top of all.gym.yaml.
network:
  channels: [16, 16, 16]
actors:
  anneal_env_steps: 10_000
learner:
  lr: 1e-3
  gamma: 0.99
  target_period: 25
recovery:
  hang_seconds: auto
