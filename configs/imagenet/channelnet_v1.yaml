# torchrun --nproc-per-node gpu train.py --config imagenet/channelnet_v1 --data IMAGENET --out RUN --resume
# The recipe of HongyangGao/ChannelNets. The authors report 70.5% top-1; we have not reproduced it.
model:
  name: channelnet_v1
data:
  image_size: 224
  interpolation: bicubic
augment:
  min_crop_area: 0.08
  color_jitter: 0.4
  lighting: 0.1
train:
  epochs: 80
  batch_size: 256
  accumulation: 4         # BatchNorm over 64 images, on 1, 2 or 4 GPUs
  start_scale: 1
  bn_images: 0
optim:
  name: sgd
  lr: 0.1
  lr_batch_size: 256
  weight_decay: 4e-5
  decay_depthwise: false
  nesterov: true
  schedule: step
  warmup_epochs: 0
  milestones: [45, 60, 65, 70, 75]
