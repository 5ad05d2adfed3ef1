# The default: tuned for wall-clock time, and sized to the machine. With a GPU, fast.cuda.yaml goes on top.
env:
  life_loss_terminal: true
network:
  channels: [16, 32, 32]
  hidden: 128
  layer_norm: true
  centre_input: true
  input_scale: 48
  still_scale: 0.25
  head_init_scale: 0.1
actors:
  epsilon: 0.2
  target_pass: false
replay:
  capacity: auto
  warmup: 5_000
  ratio: 3
  alpha: 0.5
  beta_anneal_updates: 500_000
learner:
  batch_size: 64
  optimizer: adam
  lr: 5e-4
  optimizer_eps: 1e-5
  n_step: 7
  max_grad_norm: 10
  target_period: 50
  average_updates: 200
  publish_seconds: 0.25
eval:
  episodes: 5
stop:
  frames: 40e6
