# Five classes of generated shapes; needs no download: zoo train --config quickstart
model:
  width: 0.5
data:
  root: shapes
  image_size: 64
  crop_fraction: 1
augment:
  min_crop_area: 0.7
train:
  epochs: 10
  eval_every: 2
