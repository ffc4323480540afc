# From scratch, distilled from a larger network: zoo train --config distil --data DIR model.name=channelnet_v3
# The teacher requires timm, and is downloaded from Hugging Face.
distil:
  teacher: resnet18.a1_in1k
augment:
  min_crop_area: 0.25
  color_jitter: 0.2
