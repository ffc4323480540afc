# From ImageNet weights to your own classes: zoo train --config finetune --data DIR
# model.pretrained accepts any weights, which determine the architecture. `zoo list` shows the names.
model:
  pretrained: shufflenet_v2_x1_0.in1k
data:                     # null keeps the value of the pretrained weights: 224 px for the ImageNet ones
  image_size: null
  resize_mode: null
  crop_fraction: null
  interpolation: null
train:
  epochs: 15
  batch_size: 32
  start_scale: 1
optim:
  name: adamw
  lr: 0.001
  lr_batch_size: 32
  schedule: cosine
