"""Ordinary convolutions: the depthwise one, and the conv-norm-activation block."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["relu", "relu6"] | None

# A residual branch's last BatchNorm starts at this scale, so that its unit starts near the identity.
RESIDUAL_GAIN = 0.2


def apply_activation(x: Tensor, activation: Activation, inplace: bool = False) -> Tensor:
    if activation is None:
        return x
    return F.relu(x, inplace) if activation == "relu" else F.relu6(x, inplace)


class ConvBlock(nn.Module):
    """Any convolution, then BatchNorm over its `channels` outputs, then an optional activation."""

    def __init__(self, conv: nn.Module, channels: int, activation: Activation) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(channels)
        self.activation = activation
        if activation:
            # Most units start active, so the untrained network is closer to linear and converges faster.
            nn.init.constant_(self.norm.bias, 0.5)

    @staticmethod
    def stem(channels: int, stride: int, activation: Activation) -> "ConvBlock":
        """A 3×3 convolution of an RGB image, initialized to respond to edges as well as to flat color."""
        conv = nn.Conv2d(3, channels, 3, stride, padding=1, bias=False)
        with torch.no_grad():
            conv.weight -= 0.8 * conv.weight.mean((2, 3), keepdim=True)
        return ConvBlock(conv, channels, activation)

    @staticmethod
    def pointwise(in_channels: int, out_channels: int, activation: Activation, groups: int = 1) -> "ConvBlock":
        conv = nn.Conv2d(in_channels, out_channels, 1, groups=groups, bias=False)
        return ConvBlock(conv, out_channels, activation)

    @staticmethod
    def depthwise(channels: int, stride: int, activation: Activation = None) -> "ConvBlock":
        return ConvBlock(DepthwiseConv(channels, stride), channels, activation)

    def forward(self, x: Tensor) -> Tensor:
        return apply_activation(self.norm(self.conv(x)), self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"


class DepthwiseConv(nn.Conv2d):
    """A 3×3 convolution with one group per channel."""

    def __init__(self, channels: int, stride: int = 1) -> None:
        super().__init__(channels, channels, 3, stride, padding=1, groups=channels, bias=False)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Near the identity, or a blur when downsampling: a deep stack of random kernels destroys spatial structure."""
        taps = self.weight.new_tensor([0, 1, 0] if self.stride == (1, 1) else [0.4, 0.8, 0.4])
        self.weight.uniform_(-0.1, 0.1).add_(0.5 * torch.outer(taps, taps))


class DWSConv(nn.Sequential):
    """ChannelNet's depthwise separable convolution: no BatchNorm or activation between its two convolutions."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.depthwise = DepthwiseConv(in_channels, stride)
        self.pointwise = ConvBlock.pointwise(in_channels, out_channels, "relu6", groups)
