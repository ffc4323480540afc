"""ShuffleNet v2 (Ma et al., arXiv 1807.11164)."""

from torch import nn

from zoo.blocks import ConvBlock, LinearHead, ShuffleUnitV2
from zoo.models.network import Network, build_shufflenet_stem, require_one_of

# For each width: the channels of the three stages, then of the final 1×1 convolution.
CHANNELS = {
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (244, 488, 976, 2048),
}
UNITS_PER_STAGE = (4, 8, 4)


def shufflenet_v2(num_classes: int, *, width: float = 1.0, stem_stride: int = 4) -> Network:
    require_one_of("width", width, CHANNELS)
    *stage_channels, features = CHANNELS[width]
    channels = 24
    stem = build_shufflenet_stem(channels, stem_stride)
    stages = []
    for out_channels, count in zip(stage_channels, UNITS_PER_STAGE, strict=True):
        downsample = ShuffleUnitV2(channels, out_channels, stride=2)
        rest = (ShuffleUnitV2(out_channels, out_channels) for _ in range(count - 1))
        stages.append(nn.Sequential(downsample, *rest))
        channels = out_channels
    stages[-1].append(ConvBlock.pointwise(channels, features, "relu"))
    return Network(stem, stages, LinearHead(features, num_classes))
