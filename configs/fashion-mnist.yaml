# Fashion-MNIST at its own 28 px: zoo train --config fashion-mnist
# Then score the test set: zoo eval runs/fashion-mnist --data fashion-mnist --split test
model:
  width: 0.5
  stem_stride: 1
data:
  root: fashion-mnist
  image_size: 28
  crop_fraction: 1
  val_fraction: 0.03
augment:
  min_crop_area: 0.85
train:
  epochs: 6
  bn_images: 4096
