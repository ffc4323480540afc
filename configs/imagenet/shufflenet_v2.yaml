# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v2 --data IMAGENET --out RUN --resume
# The recipe of megvii-model/ShuffleNet-Series. The authors report 69.4% top-1; we have not reproduced it.
model:
  name: shufflenet_v2
data:
  image_size: 224
augment:
  min_crop_area: 0.08
  color_jitter: 0.4
train:
  epochs: 240
  batch_size: 1024
  accumulation: 8         # BatchNorm sees 128 images on 1, 2, 4 or 8 GPUs; 1 is faster where the batch fits
  start_scale: 1
  bn_images: 20000
optim:
  name: sgd
  lr: 0.5
  lr_batch_size: 1024
  weight_decay: 4e-5
  warmup_epochs: 0
