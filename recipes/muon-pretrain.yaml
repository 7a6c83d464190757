# T5 1.1 base on your own text, with Muon, which needs a large batch to repay its iterations. On a tiny model, Muon and
# nanoT5's optimizer had the same best learning rate, so this file keeps nanoT5's.
#   pawl train muon-pretrain.yaml data.train=my-texts/ out=runs/muon
task: pt
model:
  name: t5-v1_1-base
  head_init: scaled
data:
  input_length: 512
optim:
  name: muon
  base_lr: 2.0e-2 # 8e-2 for a few hundred steps
  batch_size: 128
  total_tokens: 4294967296 # nanoT5's; or type optim.total_hours. The warm-up follows either
  lr_scheduler: wsd
  grad_clip: 1.0
