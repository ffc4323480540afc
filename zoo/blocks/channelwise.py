"""ChannelNet's channel-wise convolutions: kernels that slide along the channel axis."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo.blocks.conv import ConvBlock, DepthwiseConv
from zoo.blocks.shuffle import count_group_channels

torch.fx.wrap("count_group_channels")


class ChannelwiseConv(nn.Module):
    """`groups` kernels, shared by all pixels, each with a stride of `groups` channels.

    C channels give `groups` blocks of C / groups, block after block. An odd zero of padding goes at the end.
    """

    def __init__(self, kernel_size: int, groups: int = 1) -> None:
        super().__init__()
        if not 1 <= groups <= kernel_size:
            raise ValueError(f"groups must be from 1 to the kernel size, {kernel_size}, not {groups}")
        self.kernel_size, self.groups = kernel_size, groups
        bound = kernel_size**-0.5
        self.weight = nn.Parameter(torch.empty(groups, kernel_size).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        padding = self.kernel_size - self.groups
        volume = F.pad(x.unsqueeze(1), (0, 0, 0, 0, 0, 1)) if padding % 2 else x.unsqueeze(1)
        kernels = self.weight.view(self.groups, 1, -1, 1, 1)
        y = F.conv3d(volume, kernels, stride=(self.groups, 1, 1), padding=(padding // 2, 0, 0))
        return y.reshape(x.size(0), self.groups * count_group_channels(x.size(1), self.groups), x.size(2), x.size(3))

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, groups={self.groups}"


class GCWConv(ChannelwiseConv):
    """Group channel-wise convolution: each of the `groups` output blocks depends on every input channel."""

    def __init__(self, groups: int, kernel_size: int = 8) -> None:
        super().__init__(kernel_size, groups)


class DWSCWConv(nn.Sequential):
    """Depthwise separable channel-wise convolution, with the BatchNorm and ReLU6 that follow it."""

    def __init__(self, channels: int, kernel_size: int = 64) -> None:
        super().__init__()
        self.depthwise = DepthwiseConv(channels)
        self.channelwise = ConvBlock(ChannelwiseConv(kernel_size), channels, "relu6")
