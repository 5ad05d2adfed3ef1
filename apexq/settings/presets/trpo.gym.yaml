# On top of all.gym.yaml.
network:
  centre_input: unusual # as in ppo.gym.yaml
actors:
  chunk_length: 64
rollout:
  env_steps: 1024
  epochs: 4
learner:
  lr: 1e-3
trpo:
  fisher_samples: 512
eval:
  greedy: true
