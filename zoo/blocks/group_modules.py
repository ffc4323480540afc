"""ChannelNet's residual modules."""

from torch import Tensor, nn

from zoo.blocks.channelwise import GCWConv
from zoo.blocks.conv import RESIDUAL_GAIN, DWSConv


class GM(nn.Module):
    """Group module: two depthwise separable convolutions with grouped 1×1s, plus the input."""

    def __init__(self, channels: int, groups: int = 2) -> None:
        super().__init__()
        first, second = (DWSConv(channels, channels, groups=groups) for _ in range(2))
        nn.init.constant_(second.pointwise.norm.weight, RESIDUAL_GAIN)
        self.branch = nn.Sequential(first, second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class GCWM(GM):
    """Group channel-wise module: a GM whose branch ends by mixing the groups."""

    def __init__(self, channels: int, groups: int = 2, kernel_size: int = 8) -> None:
        super().__init__(channels, groups)
        self.branch.append(GCWConv(groups, kernel_size))
