"""The units of ShuffleNet v1 and v2."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo.blocks.conv import RESIDUAL_GAIN, ConvBlock
from zoo.blocks.shuffle import ChannelShuffle, channel_shuffle


class ShuffleUnitV1(nn.Module):
    """A bottleneck of grouped 1×1 convolutions with a shuffle between them.

    Stride 1 adds the input. Stride 2 concatenates a pooled input with the branch, in the order that
    `shortcut_first` gives. The network's first unit has too few channels to `group_input`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        groups: int = 3,
        *,
        group_input: bool = True,
        shuffle: bool = True,
        shortcut_first: bool = True,
    ) -> None:
        super().__init__()
        _check_stride(in_channels, out_channels, stride)
        self.stride, self.shortcut_first = stride, shortcut_first
        bottleneck = out_channels // 4
        branch_channels = out_channels if stride == 1 else out_channels - in_channels
        self.reduce = ConvBlock.pointwise(in_channels, bottleneck, "relu", groups if group_input else 1)
        self.shuffle = ChannelShuffle(groups if shuffle else 1)
        self.depthwise = ConvBlock.depthwise(bottleneck, stride)
        self.expand = ConvBlock.pointwise(bottleneck, branch_channels, None, groups)
        if stride == 1:
            nn.init.constant_(self.expand.norm.weight, RESIDUAL_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.expand(self.depthwise(self.shuffle(self.reduce(x))))
        if self.stride == 1:
            return F.relu(x + branch)
        shortcut = F.avg_pool2d(x, 3, stride=2, padding=1)
        return F.relu(torch.cat((shortcut, branch) if self.shortcut_first else (branch, shortcut), dim=1))


class ShuffleUnitV2(nn.Module):
    """Stride 1 transforms half of the channels; stride 2 passes all of them through two branches."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        _check_stride(in_channels, out_channels, stride)
        if out_channels % 2:
            raise ValueError(f"{out_channels} channels do not divide into two halves")
        half = out_channels // 2
        self.shortcut = None
        if stride == 2:
            self.shortcut = nn.Sequential(
                ConvBlock.depthwise(in_channels, stride),
                ConvBlock.pointwise(in_channels, half, "relu"),
            )
        self.branch = nn.Sequential(
            ConvBlock.pointwise(half if stride == 1 else in_channels, half, "relu"),
            ConvBlock.depthwise(half, stride),
            ConvBlock.pointwise(half, half, "relu"),
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.shortcut is None:
            shortcut, x = x.chunk(2, dim=1)
        else:
            shortcut = self.shortcut(x)
        return channel_shuffle(torch.cat((shortcut, self.branch(x)), dim=1), 2)


def _check_stride(in_channels: int, out_channels: int, stride: int) -> None:
    if stride not in (1, 2):
        raise ValueError(f"stride must be 1 or 2, not {stride}")
    if stride == 1 and in_channels != out_channels:
        raise ValueError(f"a unit of stride 1 cannot turn {in_channels} channels into {out_channels}")
