"""Builds convolutions whose channels may be padded and permuted."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zoo.blocks import Activation, ConvBlock

ChannelMap = list[int]
"""For each channel of a rewritten tensor, the index of the original channel, or PADDING_CHANNEL."""
RewrittenLayer = tuple[nn.Module, ChannelMap]

PADDING_CHANNEL = -1
VECTOR_WIDTH = 16
"""The float32 lanes of AVX-512, which is a multiple of the AVX2 and NEON widths."""
# Weight decay drives dead channels towards zero, and a CPU is many times slower on denormal products.
_FLUSH_TO_ZERO_THRESHOLD = 1e-20


def pad_channels(channels: Sequence[int], groups: int = 1) -> ChannelMap:
    """Split `channels` into `groups` equal groups, and pad each to a multiple of VECTOR_WIDTH."""
    size = len(channels) // groups
    grouped_channels = (channels[start : start + size] for start in range(0, len(channels), size))
    return [channel for group in grouped_channels for channel in (*group, *[PADDING_CHANNEL] * (-size % VECTOR_WIDTH))]


def select_channels(tensor: Tensor, channel_map: ChannelMap, dim: int = 0) -> Tensor:
    """Index `tensor` with `channel_map` along `dim`, with zeros for the padding channels."""
    tensor = tensor.cpu()
    with_zero = torch.cat((tensor, torch.zeros_like(tensor.narrow(dim, 0, 1))), dim)
    return with_zero.index_select(dim, torch.tensor(channel_map) % with_zero.shape[dim])


def build_conv2d(
    weight: Tensor,
    bias: Tensor | None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    groups: int = 1,
) -> nn.Conv2d:
    outputs, inputs, height, width = weight.shape
    conv = nn.Conv2d(inputs * groups, outputs, (height, width), stride, padding, 1, groups, device="meta")
    conv.weight, conv.bias = (
        nn.Parameter(values.where(values.abs() > _FLUSH_TO_ZERO_THRESHOLD, 0).cpu().float().contiguous())
        for values in (weight, torch.zeros(outputs) if bias is None else bias)
    )
    return conv


def convert_norm_to_affine(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight.cpu().double() * (norm.running_var.cpu().double() + norm.eps).rsqrt()
    return scale, norm.bias.cpu() - norm.running_mean.cpu() * scale


@dataclass(frozen=True)
class FoldedConv:
    """A convolution with its BatchNorm folded in, from which a layer is built for given channel maps."""

    weight: Tensor
    bias: Tensor
    stride: int = 1
    groups: int = 1
    activation: Activation = None

    @classmethod
    def from_module(cls, layer: nn.Module) -> "FoldedConv":
        conv = layer.conv if isinstance(layer, ConvBlock) else layer
        assert isinstance(conv, nn.Conv2d)
        weight = conv.weight.cpu().double()
        if not isinstance(layer, ConvBlock):
            return cls(weight, weight.new_zeros(len(weight)), conv.stride[0], conv.groups)
        scale, shift = convert_norm_to_affine(layer.norm)
        return cls(weight * scale.view(-1, 1, 1, 1), shift, conv.stride[0], conv.groups, layer.activation)

    @property
    def matrix(self) -> Tensor:
        """A 1×1 kernel as (outputs, inputs), with zeros between its groups."""
        return torch.block_diag(*self.weight.flatten(1).chunk(self.groups))

    def build_depthwise(self, channel_map: ChannelMap) -> nn.Module:
        weight, bias = select_channels(self.weight, channel_map), select_channels(self.bias, channel_map)
        padding = weight.shape[-1] // 2
        return self.append_activation(build_conv2d(weight, bias, self.stride, padding, groups=len(channel_map)))

    def build_pointwise(self, inputs: ChannelMap, outputs: ChannelMap, groups: int = 1) -> nn.Module:
        matrix = select_channels(select_channels(self.matrix, outputs), inputs, dim=1)
        blocks = torch.cat([rows.chunk(groups, 1)[group] for group, rows in enumerate(matrix.chunk(groups))])
        assert blocks.count_nonzero() == matrix.count_nonzero(), "the channel maps must keep each group contiguous"
        return self.append_activation(
            build_conv2d(blocks[..., None, None], select_channels(self.bias, outputs), groups=groups)
        )

    def append_activation(self, conv: nn.Module) -> nn.Module:
        if self.activation is None:
            return conv
        return nn.Sequential(conv, nn.ReLU(inplace=True) if self.activation == "relu" else nn.ReLU6(inplace=True))


class Shuffle(nn.Module):
    """Channel shuffle with rank-4 tensors: height and width are flattened into one axis."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        rows = x.reshape(-1, self.groups, channels // self.groups, height * width)
        return rows.transpose(1, 2).reshape(-1, channels, height, width)


class Residual(nn.Module):
    def __init__(self, *branch: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + x


class ConcatBranches(nn.Module):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)
