# On top of all.gym.yaml.
network:
  shared_trunk: false # values of any size would drown the policy's gradient
  # Scaled to a first rollout, new states are far out. The critic then errs most there, and while every reward is
  # the same penalty, that teaches the policy to keep still.
  centre_input: unusual
  layer_norm: true
actors:
  chunk_length: 64
learner:
  lr: 1e-3
  max_grad_norm: null # the critic's gradient is in the reward's units, and would take all of a shared limit
ppo:
  clip: 0.2
eval:
  greedy: true
