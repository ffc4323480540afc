# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v1 --data IMAGENET --out RUN --resume
# The recipe of megvii-model/ShuffleNet-Series. The authors report 67.8% top-1; we have not reproduced it.
extends: imagenet/shufflenet_v2
model:
  name: shufflenet_v1
