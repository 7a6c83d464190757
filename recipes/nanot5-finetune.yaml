# nanoT5's fine-tuning on Super-NaturalInstructions. It reports a ROUGE-L of 40.9 from these weights, which is
# nanot5_rougeL here. model.name may also be a run of nanot5-pretrain.yaml.
#   git clone https://github.com/allenai/natural-instructions data
#   pawl train nanot5-finetune.yaml out=runs/instructed
task: ft
model:
  name: google/t5-v1_1-base
  overwrite: {dropout_rate: 0.0}
data:
  data_dir: data/splits/default
  max_seq_len: 1024
  max_target_len: 128
  max_num_instances_per_task: 100
  add_task_definition: true
  num_pos_examples: 2
optim:
  name: adamw
  base_lr: 5.0e-5
  batch_size: 8
  epochs: 2
  lr_scheduler: constant
  warmup_steps: 0
  grad_clip: 0.0
