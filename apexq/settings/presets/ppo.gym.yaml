# On top of all.gym.yaml.
network:
  shared_trunk: false # values of any size would drown the policy's gradient
  layer_norm: true # or the critic's first errors grow with the input, and teach the policy to keep still
actors:
  chunk_length: 64
learner:
  lr: 1e-3
  max_grad_norm: null # the critic's gradient is in the reward's units, and would take all of a shared limit
ppo:
  clip: 0.2
eval:
  greedy: true
