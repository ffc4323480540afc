# zoo train --config flowers/shufflenet_v1
extends: flowers/shufflenet_v2
model:
  name: shufflenet_v1
