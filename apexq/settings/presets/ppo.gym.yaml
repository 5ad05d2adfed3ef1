# On top of all.gym.yaml.
network:
  shared_trunk: false # values of any size would drown the policy's gradient
actors:
  chunk_length: 64
learner:
  lr: 1e-3
ppo:
  clip: 0.2
eval:
  greedy: true
