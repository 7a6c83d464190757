# Pre-training on your own text, with the recipe that reached a given loss soonest in docs/reference/performance.md.
# That was measured at width 256, over a few hundred steps. The length and the warm-up follow the data.
#   pawl train fast-pretrain.yaml model.name=t5-v1_1-small data.train=my-texts/ out=runs/mine
optim:
  name: adamwscale
  base_lr: 2.0e-2 # nanoT5's; 4e-2 with weight_decay 0.1 is better for a few hundred steps
  adam_beta2: 0.99
  lr_scheduler: wsd
  anneal_share: 0.6
  grad_clip: 1.0
