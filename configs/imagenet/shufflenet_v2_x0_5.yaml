# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v2_x0_5 --data IMAGENET --out RUN --resume
# The recipe of megvii-model/ShuffleNet-Series. The authors report 61.1% top-1; we have not reproduced it.
extends: imagenet/shufflenet_v2
model:
  width: 0.5
