"""The kernels that are built from torch operators. They run on any device, in training and in evaluation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo import blocks
from zoo.blocks.conv import apply_activation
from zoo.blocks.shuffle import count_group_channels
from zoo.kernels.backend import Backend, has_3x3_geometry, has_stem_pool_geometry, is_unmodified
from zoo.kernels.channelwise import compute_ccl_logits, convolve_tiled
from zoo.kernels.cpu.batch_norm import BatchNormActivation
from zoo.kernels.cpu.depthwise import convolve_depthwise
from zoo.kernels.cpu.max_pool import ScatterMaxPool
from zoo.kernels.layout import is_channels_last, uses_cpu_kernels
from zoo.models import Network

EAGER = Backend[Tensor](from_tensor=lambda x: x, to_tensor=lambda x: x, fallback=lambda module, x: module(x))
EAGER.register(blocks.ChannelwiseConv, blocks.GCWConv)(convolve_tiled)
EAGER.register(blocks.CCL)(compute_ccl_logits)


@EAGER.register(Network)
def run_network(network: Network, x: Tensor) -> Tensor:
    return EAGER.dispatch(network.head, EAGER.dispatch(network.stages, EAGER.dispatch(network.stem, x)))


@EAGER.register(nn.Sequential, blocks.DWSConv, blocks.DWSCWConv)
def run_sequence(sequence: nn.Sequential, x: Tensor) -> Tensor:
    for module in sequence:
        x = EAGER.dispatch(module, x)
    return x


@EAGER.register(blocks.ConvBlock)
def run_conv_block(block: blocks.ConvBlock, x: Tensor) -> Tensor | None:
    norm = block.norm
    if not is_unmodified(norm, nn.BatchNorm2d):
        return None
    x = EAGER.dispatch(block.conv, x)
    if norm.training and norm.affine and uses_cpu_kernels(x) and x.numel() > x.shape[1]:
        return BatchNormActivation.apply(x, norm.weight, norm.bias, norm, block.activation)
    return apply_activation(norm(x), block.activation, inplace=True)


@EAGER.register(blocks.DepthwiseConv)
def run_depthwise(conv: blocks.DepthwiseConv, x: Tensor) -> Tensor | None:
    if x.is_cpu and x.dtype == torch.bfloat16 and has_3x3_geometry(conv):
        return convolve_depthwise(x, conv.weight, conv.stride[0])
    return None


@EAGER.register(blocks.MaxPool)
def run_max_pool(pool: blocks.MaxPool, x: Tensor) -> Tensor | None:
    return ScatterMaxPool.apply(x) if x.requires_grad and uses_cpu_kernels(x) and has_stem_pool_geometry(pool) else None


@EAGER.register(blocks.GM, blocks.GCWM)
def run_group_module(module: blocks.GM, x: Tensor) -> Tensor:
    return x + EAGER.dispatch(module.branch, x)


@EAGER.register(blocks.ChannelShuffle)
def run_shuffle(shuffle: blocks.ChannelShuffle, x: Tensor) -> Tensor:
    return x if shuffle.groups == 1 else _interleave(x.split(count_group_channels(x.size(1), shuffle.groups), dim=1))


@EAGER.register(blocks.ShuffleUnitV1)
def run_shuffle_unit_v1(unit: blocks.ShuffleUnitV1, x: Tensor) -> Tensor:
    branch = x
    for module in (unit.reduce, unit.shuffle, unit.depthwise, unit.expand):
        branch = EAGER.dispatch(module, branch)
    if unit.stride == 1:
        return (branch + x).relu_()
    shortcut = F.avg_pool2d(x, 3, stride=2, padding=1)
    return torch.cat((shortcut, branch) if unit.shortcut_first else (branch, shortcut), dim=1).relu_()


@EAGER.register(blocks.ShuffleUnitV2)
def run_shuffle_unit_v2(unit: blocks.ShuffleUnitV2, x: Tensor) -> Tensor:
    if unit.shortcut is not None:
        return _interleave((EAGER.dispatch(unit.shortcut, x), EAGER.dispatch(unit.branch, x)))
    shortcut, x = x.chunk(2, dim=1)
    if is_channels_last(x):
        # One copy here saves the convolution from making one in each pass.
        x = x.contiguous(memory_format=torch.channels_last)
    return _interleave((shortcut, EAGER.dispatch(unit.branch, x)))


def _interleave(groups: Sequence[Tensor]) -> Tensor:
    """Concatenate and shuffle in one copy that preserves the memory layout."""
    if is_channels_last(groups[0]):
        stacked = torch.stack([group.permute(0, 2, 3, 1) for group in groups], dim=4)
        return stacked.flatten(3).permute(0, 3, 1, 2)
    return torch.stack(list(groups), dim=2).flatten(1, 2)
