"""MobileNet v1 (Howard et al., arXiv 1704.04861), and its stage layout, which ChannelNet shares."""

from collections.abc import Callable, Iterable

from torch import nn

from zoo.blocks import Activation, ConvBlock, LinearHead
from zoo.models.network import Network, scale_channels, split_stem_stride

SeparableConv = Callable[[int, int, int], nn.Module]


def compute_mobilenet_channels(width: float) -> list[int]:
    return [scale_channels(channels, width, 8) for channels in (32, 64, 128, 256, 512, 1024)]


def build_mobilenet(
    separable: SeparableConv,
    activation: Activation,
    middle: Iterable[nn.Module],
    last: nn.Module,
    head: nn.Module,
    *,
    width: float,
    stem_stride: int,
) -> Network:
    """The layers around the `middle` blocks (512 channels at width 1) and the `last` one (1024)."""
    c32, c64, c128, c256, c512, c1024 = compute_mobilenet_channels(width)
    first_stride, second_stride = split_stem_stride(stem_stride)
    stem = nn.Sequential(
        ConvBlock.stem(c32, first_stride, activation),
        separable(c32, c64, 1),
        separable(c64, c128, second_stride),
        separable(c128, c128, 1),
    )
    stages = (
        nn.Sequential(separable(c128, c256, 2), separable(c256, c256, 1)),
        nn.Sequential(separable(c256, c512, 2), *middle),
        nn.Sequential(separable(c512, c1024, 2), last),
    )
    return Network(stem, stages, head)


def mobilenet_v1(num_classes: int, *, width: float = 1.0, stem_stride: int = 4) -> Network:
    *_, c512, c1024 = compute_mobilenet_channels(width)
    middle = [_build_separable_conv(c512, c512, 1) for _ in range(5)]
    last, head = _build_separable_conv(c1024, c1024, 1), LinearHead(c1024, num_classes)
    return build_mobilenet(_build_separable_conv, "relu", middle, last, head, width=width, stem_stride=stem_stride)


def _build_separable_conv(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    return nn.Sequential(
        ConvBlock.depthwise(in_channels, stride, "relu"),
        ConvBlock.pointwise(in_channels, out_channels, "relu"),
    )
