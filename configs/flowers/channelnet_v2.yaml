# zoo train --config flowers/channelnet_v2
extends: flowers/shufflenet_v2
model:
  name: channelnet_v2
