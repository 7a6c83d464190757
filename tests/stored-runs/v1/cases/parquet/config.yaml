task: ft
resume_from: null
seed: 2137
device: cpu
precision: fp32
model:
  name: t5-tiny
  random_init: true
  checkpoint_path: null
  config: null
  tokenizer: bytes
  overwrite:
    d_model: 4
    d_ff: 4
    d_kv: 4
    num_heads: 1
    num_layers: 1
    num_decoder_layers: 1
    dropout_rate: 0
    vocab_size: 384
  add_config: null
  head_init: scaled
data:
  train: odd.parquet
  valid: null
  temperature: 0.0
  on_error: skip
  num_workers: 8
  cache_gb: 10.0
  source_column: null
  target_column: float
  template: '{text}{bytes}{decimal}{dates.0}{map}{Text_1}'
  target_template: null
  max_seq_len: 1024
  max_target_len: 128
  data_dir: null
  task_dir: null
  max_num_instances_per_task: 100
  add_task_name: false
  add_task_definition: true
  num_pos_examples: 2
  num_neg_examples: 0
  add_explanation: false
  tk_instruct: false
optim:
  name: sgd
  base_lr: 5.0e-05
  lr_scheduler: constant
  batch_size: 1000
  grad_acc: 1
  total_steps: 3
  epochs: -1
  total_hours: 0.0
  warmup_steps: 1
  warmup_start: 0.5
  final_cosine: 1.0e-05
  anneal_steps: 0
  schedule_shift: 0
  min_factored_size: 0
  weight_decay: 0.0
  grad_clip: 0.0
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
  steps: -1
  metrics: none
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
