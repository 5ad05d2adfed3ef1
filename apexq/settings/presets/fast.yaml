# The default: the most score for a core's time. docs/algorithms.md explains each part.
# With a GPU, fast.cuda.yaml goes on top.
env:
  life_loss_terminal: true
network:
  torso: compact
  channels: [32, 16, 32]
  hidden: 128
  bins: 51
  layer_norm: true
  centre_input: true
  input_scale: 68
  still_scale: 0.25
  head_init_scale: 0.1
actors:
  epsilon: 0.3
  ladder_exponent: 5
  target_pass: false
replay:
  capacity: auto
  warmup: 4_000
  ratio: 3
  alpha: 0.5
learner:
  batch_size: 128
  optimizer: soap
  lr: 1e-3
  lr_settle_updates: 20_000
  optimizer_eps: 1e-8
  td_lambda: 0.85
  td_lambda_final: 0.45
  td_lambda_updates: 5_000
  n_step: 7 # with a switch that has no λ-returns
  max_grad_norm: null
  target_period: 20
  average_updates: 60
  follow_average: true
  publish_seconds: 0.25
eval:
  episodes: 5
stop:
  frames: 40e6
