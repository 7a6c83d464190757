task: tables
resume_from: null
seed: 2137
device: cpu
precision: fp32
model:
  name: tapas-2x128
  random_init: true
  checkpoint_path: null
  config: null
  tokenizer: wordpiece
  overwrite:
    vocab_size: 78
    hidden_size: 4
    intermediate_size: 4
    num_hidden_layers: 1
    num_attention_heads: 1
    max_position_embeddings: 32
    hidden_dropout_prob: 0.0
    attention_probs_dropout_prob: 0.0
  add_config: null
  head: null
data:
  train: q.jsonl
  valid: null
  temperature: 0.0
  on_error: skip
  num_workers: 8
  cache_gb: 10.0
  max_seq_len: 32
optim:
  name: sgd
  base_lr: 0.009600000000000001
  lr_scheduler: linear
  batch_size: 20
  grad_acc: 1
  total_steps: 3
  epochs: -1
  total_hours: 0.0
  warmup_steps: 1
  warmup_start: 0.0
  final_cosine: 1.0e-05
  anneal_steps: 0
  schedule_shift: 0
  min_factored_size: 0
  weight_decay: 0.01
  grad_clip: 1.0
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
