# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v1_g8 --data IMAGENET --out RUN --resume
# The recipe of megvii-model/ShuffleNet-Series. The authors report 68.0% top-1; we have not reproduced it.
extends: imagenet/shufflenet_v1
model:
  groups: 8
