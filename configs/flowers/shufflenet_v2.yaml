# Five flower classes, from scratch: zoo train --config flowers/shufflenet_v2
# The other flowers/ configs extend this one. docs/training.md has their results.
data:
  root: flowers
augment:
  min_crop_area: 0.25
  color_jitter: 0.2
train:
  eval_every: 10
