# zoo train --config flowers/channelnet_v1
extends: flowers/shufflenet_v2
model:
  name: channelnet_v1
