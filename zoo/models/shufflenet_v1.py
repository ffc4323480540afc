"""ShuffleNet (Zhang et al., arXiv 1707.01083)."""

from functools import partial

from torch import nn

from zoo.blocks import LinearHead, ShuffleUnitV1
from zoo.errors import ZooError
from zoo.models.network import Network, build_shufflenet_stem, require_one_of, scale_channels

FIRST_STAGE_CHANNELS = {1: 144, 2: 200, 3: 240, 4: 272, 8: 384}
UNITS_PER_STAGE = (4, 8, 4)


def shufflenet_v1(
    num_classes: int,
    *,
    width: float = 1.0,
    groups: int = 3,
    shuffle: bool = True,
    shortcut_first: bool = True,
    stem_stride: int = 4,
) -> Network:
    require_one_of("groups", groups, FIRST_STAGE_CHANNELS)
    channels = scale_channels(24, width, groups)
    first_stage = scale_channels(FIRST_STAGE_CHANNELS[groups], width, 4 * groups)
    if first_stage <= channels:
        raise ZooError(f"width {width} leaves the first unit no branch channels. Use a larger one.")

    stem = build_shufflenet_stem(channels, stem_stride)
    unit = partial(ShuffleUnitV1, groups=groups, shuffle=shuffle, shortcut_first=shortcut_first)
    stages = []
    for index, count in enumerate(UNITS_PER_STAGE):
        out_channels = first_stage * 2**index
        downsample = unit(channels, out_channels, stride=2, group_input=index > 0)
        stages.append(nn.Sequential(downsample, *(unit(out_channels, out_channels) for _ in range(count - 1))))
        channels = out_channels
    return Network(stem, stages, LinearHead(channels, num_classes))
