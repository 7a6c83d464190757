task: lm
resume_from: null
seed: 2137
device: cpu
precision: fp32
model:
  name: gpt2-tiny
  random_init: true
  checkpoint_path: null
  config: null
  tokenizer: bytes
  overwrite:
    n_embd: 4
    n_head: 1
    n_layer: 1
    n_positions: 32
    vocab_size: 384
    embd_pdrop: 0.0
    attn_pdrop: 0.0
    resid_pdrop: 0.0
  add_config: null
  head_init: scaled
vocab:
  size: null
data:
  train: hf://datasets/me/text
  valid: null
  text_column: text
  documents: auto
  temperature: 0.0
  on_error: stop
  num_workers: 8
  cache_gb: 10.0
  input_length: 32
optim:
  name: sgd
  base_lr: 0.0006
  lr_scheduler: cosine
  batch_size: 4
  grad_acc: 1
  total_steps: 3
  epochs: -1
  total_tokens: 0
  total_hours: 0.0
  warmup_steps: 1
  warmup_start: 0.5
  final_cosine: 1.0e-05
  anneal_steps: 0
  schedule_shift: 0
  min_factored_size: 0
  bias_copies: 0
  weight_decay: 0.0
  grad_clip: 1.0
  z_loss: 0.0
  z_loss_from_max: false
  label_smoothing: 0.0
  recompute: auto
mesh:
  data: 1
  tensor: 1
  exact: false
  shard_weights: auto
lora:
  rank: 0
  alpha: 8.0
  dropout: 0.0
  targets: null
  merge: false
eval:
  every_steps: 100000
  every_minutes: 10.0
  steps: 500
  metrics: auto
checkpoint:
  every_steps: 100000
  every_minutes: 10.0
  keep_last: 1
  keep_every: 0
  keep_best: true
  background: true
logging:
  every_steps: 100
  every_seconds: 60.0
  grad_l2: true
  weights_l2: true
generate:
  max_new_tokens: null
  num_beams: 1
  temperature: null
  top_k: null
  top_p: null
