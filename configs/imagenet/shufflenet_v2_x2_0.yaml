# torchrun --nproc-per-node gpu train.py --config imagenet/shufflenet_v2_x2_0 --data IMAGENET --out RUN --resume
# torchvision's long recipe. Its authors report 76.2% top-1; we have not reproduced it.
extends: imagenet/shufflenet_v2_x1_5
model:
  width: 2
