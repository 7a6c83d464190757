# Pre-training on your own text, with a recipe that beat nanoT5's at the usual warm-up (docs/reference/performance.md).
# That was measured at width 256, over a few hundred steps. The length and the warm-up follow the data.
#   pawl train fast-pretrain.yaml model.name=t5-v1_1-small data.train=my-texts/ out=runs/mine
optim:
  name: adamwscale
  base_lr: 2.0e-2 # nanoT5's; for a few hundred steps, take 4e-2, weight_decay 0.1 and a long warm-up
  adam_beta2: 0.99
  lr_scheduler: wsd
  anneal_share: 0.6
  grad_clip: 1.0
