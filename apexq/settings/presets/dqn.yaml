# Nature DQN (Mnih et al., 2015).
env:
  life_loss_terminal: true
  max_episode_frames: 108_000
network:
  dueling: false
actors:
  exploration: anneal
  epsilon: 1.0
  epsilon_final: 0.1
  anneal_env_steps: 1e6
replay:
  capacity: 1e6
  ratio: 8 # a batch of 32 every 4 env steps
  prioritized: false
learner:
  batch_size: 32
  lr: 2.5e-4
  optimizer_eps: 9.765625e-6 # 0.01 / 32², because the loss is a mean and the paper's is a sum
  n_step: 1
  double: false
  max_grad_norm: null
  target_period: 2500 # 10,000 env steps
eval:
  epsilon: 0.05
