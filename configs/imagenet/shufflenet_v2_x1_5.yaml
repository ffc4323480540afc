# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v2_x1_5 --data IMAGENET --out RUN --resume
# torchvision's long recipe. Its authors report 73.0% top-1; we have not reproduced it.
extends: imagenet/shufflenet_v2
model:
  width: 1.5
data:
  crop_fraction: 0.9655   # 224 of 232
augment:
  color_jitter: 0
  trivial_augment: true
  erasing: 0.1
  mixup: 0.2
  cutmix: 1
  repeats: 4
train:
  epochs: 600
  image_size: 176
  ema_decay: 0.99997
  bn_images: 0
optim:
  weight_decay: 2e-5
  schedule: cosine
  warmup_epochs: 5
