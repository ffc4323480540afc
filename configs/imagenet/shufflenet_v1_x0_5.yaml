# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v1_x0_5 --data IMAGENET --out RUN --resume
# The recipe of megvii-model/ShuffleNet-Series. The authors report 57.3% top-1; we have not reproduced it.
extends: imagenet/shufflenet_v1
model:
  width: 0.5
