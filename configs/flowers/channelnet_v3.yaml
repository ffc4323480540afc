# zoo train --config flowers/channelnet_v3
extends: flowers/shufflenet_v2
model:
  name: channelnet_v3
