# Pre-trains a T5 1.1 on your own text. At width 256 and over a few hundred steps, this passed the held-out loss of
# nanoT5's tuned recipe in 60% of its time (docs/reference/performance.md). The length and the warm-up follow the data.
#   pawl train fast-pretrain.yaml model.name=t5-v1_1-small data.train=my-texts/ out=runs/mine
optim:
  name: adamwscale
  base_lr: 7.5e-3 # relative to each tensor's RMS, while the next three are absolute
  embedding_lr: 0.1
  head_lr: 6.0e-3
  position_bias_lr: 6.0e-2
  adam_beta2: 0.99
  weight_decay: 0.1
  lr_scheduler: wsd
  anneal_share: 0.6
  grad_clip: 1.0
