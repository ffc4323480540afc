# torchrun --nproc-per-node gpu train.py --config imagenet/channelnet_v2 --data IMAGENET --out RUN --resume
# The recipe of HongyangGao/ChannelNets. We have not trained it to the end.
extends: imagenet/channelnet_v1
model:
  name: channelnet_v2
