"""Each block in terms of the fused operators."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo import blocks
from zoo.blocks.shuffle import count_group_channels
from zoo.kernels.backend import Backend, has_3x3_geometry, has_stem_pool_geometry, is_unmodified
from zoo.kernels.channelwise import build_banded_matrix
from zoo.kernels.eager import EAGER
from zoo.kernels.triton.batch_norm import compute_affine
from zoo.kernels.triton.deferred import MAX_ELEMENT_COUNT, Deferred, count_rows, pad_channel_count
from zoo.kernels.triton.depthwise import convolve_depthwise
from zoo.kernels.triton.interleave import interleave
from zoo.kernels.triton.materialize import materialize
from zoo.kernels.triton.max_pool import pool_maximum
from zoo.kernels.triton.pointwise import convolve_pointwise
from zoo.kernels.triton.tiles import MAX_STEM_CHANNELS
from zoo.models import Network


def from_tensor(x: Tensor) -> Deferred:
    """(N, C, ...) as a deferred value. Its channels are padded on first use, since the stem reads them unpadded."""
    dtype = torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype
    return Deferred(x.movedim(1, -1).to(dtype).contiguous(), x.shape[1])


def to_tensor(x: Deferred) -> Tensor:
    raw = materialize(x).raw
    return (raw if raw.shape[-1] == x.channels else raw[..., : x.channels]).movedim(-1, 1)


FUSED = Backend[Deferred](from_tensor, to_tensor, fallback=EAGER.dispatch)


@FUSED.register(Network)
def run_network(network: Network, x: Deferred) -> Deferred:
    return FUSED.dispatch(network.head, FUSED.dispatch(network.stages, FUSED.dispatch(network.stem, x)))


@FUSED.register(nn.Sequential, blocks.DWSConv, blocks.DWSCWConv)
def run_sequence(sequence: nn.Sequential, x: Deferred) -> Deferred:
    """Between consecutive ShuffleNet v2 units, the two halves of the channels remain separate tensors."""
    modules, parts = list(sequence), [x]
    for module, following in zip(modules, [*modules[1:], None], strict=False):
        if is_unmodified(module, blocks.ShuffleUnitV2):
            split = isinstance(following, blocks.ShuffleUnitV2) and following.shortcut is None
            parts = _run_shuffle_unit_v2(module, parts, split and is_unmodified(following, blocks.ShuffleUnitV2))
        else:
            parts = [FUSED.dispatch(module, parts[0])]
    return parts[0]


@FUSED.register(blocks.ConvBlock)
def run_conv_block(block: blocks.ConvBlock, x: Deferred, shuffle_groups: int = 1) -> Deferred | None:
    norm = block.norm
    is_standard = is_unmodified(norm, nn.BatchNorm2d) and norm.affine and norm.track_running_stats
    if not is_standard or (norm.training and (norm.momentum is None or len(x.raw) < 2)):
        return None
    if (outputs := _compute_raw_output(block.conv, x, norm.training, shuffle_groups)) is None:
        return None
    raw, moments = outputs
    affine = compute_affine(norm, moments, count_rows(raw), shuffle_groups)
    return Deferred(raw, norm.num_features, affine, block.activation)


@FUSED.register(blocks.DepthwiseConv, blocks.ChannelwiseConv, blocks.GCWConv)
def run_conv(conv: nn.Module, x: Deferred) -> Deferred | None:
    outputs = _compute_raw_output(conv, x, needs_moments=False)
    return None if outputs is None else Deferred(outputs[0], x.channels)


@FUSED.register(blocks.MaxPool)
def run_max_pool(pool: blocks.MaxPool, x: Deferred) -> Deferred | None:
    return pool_maximum(_pad_channels(x)) if has_stem_pool_geometry(pool) and _has_32_bit_offsets(x) else None


@FUSED.register(blocks.GM, blocks.GCWM)
def run_group_module(module: blocks.GM, x: Deferred) -> Deferred:
    x = materialize(_pad_channels(x))
    return materialize(_pad_channels(FUSED.dispatch(module.branch, x)), residual=x.raw)


@FUSED.register(blocks.ShuffleUnitV1)
def run_shuffle_unit_v1(unit: blocks.ShuffleUnitV1, x: Deferred) -> Deferred | None:
    if not _has_32_bit_offsets(x):
        return None
    x = materialize(_pad_channels(x)) if unit.stride == 1 else _pad_channels(x)
    can_fold_shuffle = is_unmodified(unit.reduce, blocks.ConvBlock) and is_unmodified(
        unit.shuffle, blocks.ChannelShuffle
    )
    branch = run_conv_block(unit.reduce, x, unit.shuffle.groups) if can_fold_shuffle else None
    if branch is None:
        branch = FUSED.dispatch(unit.shuffle, FUSED.dispatch(unit.reduce, x))
    branch = _pad_channels(FUSED.dispatch(unit.expand, FUSED.dispatch(unit.depthwise, branch)))
    if unit.stride == 1:
        return materialize(branch, residual=x.raw, final_activation="relu")
    pooled, _ = convolve_depthwise(x, _get_average_kernel(x.channels, x.raw.device), needs_moments=False, stride=2)
    parts = [pooled[..., : x.channels].relu(), materialize(branch, None, "relu").raw[..., : branch.channels]]
    return Deferred(torch.cat(parts if unit.shortcut_first else parts[::-1], -1), x.channels + branch.channels)


@FUSED.register(blocks.ShuffleUnitV2)
def run_shuffle_unit_v2(unit: blocks.ShuffleUnitV2, x: Deferred) -> Deferred:
    return _run_shuffle_unit_v2(unit, [x], split=False)[0]


def _run_shuffle_unit_v2(unit: blocks.ShuffleUnitV2, parts: list[Deferred], split: bool) -> list[Deferred]:
    """`parts` is the whole input or its two halves, and so is the result, depending on `split`."""
    if unit.shortcut is not None:
        parts = [FUSED.dispatch(unit.shortcut, parts[0]), parts[0]]
    elif len(parts) == 1:
        parts = [from_tensor(half) for half in to_tensor(parts[0]).chunk(2, dim=1)]
    a, b = _pad_channels(parts[0]), _pad_channels(FUSED.dispatch(unit.branch, parts[1]))
    if a.activation != b.activation or (a.affine is None) != (b.affine is None):
        a, b = materialize(a), materialize(b)
    return interleave(a, b, split)


def _compute_raw_output(
    conv: nn.Module, x: Deferred, needs_moments: bool, shuffle_groups: int = 1
) -> tuple[Tensor, Tensor | None] | None:
    """The raw output and its moments, or None if no kernel covers `conv`."""
    if is_unmodified(conv, blocks.ChannelwiseConv, blocks.GCWConv) and _has_32_bit_offsets(x):
        padding, rows = conv.kernel_size - conv.groups, count_group_channels(x.channels, conv.groups)
        band = build_banded_matrix(conv.weight, rows, x.channels + padding, conv.groups)
        weight = band[..., padding // 2 : padding // 2 + x.channels].flatten(0, 1)
        return convolve_pointwise(_pad_channels(x), weight, needs_moments, shuffle_groups=shuffle_groups)
    if not is_unmodified(conv, nn.Conv2d, blocks.DepthwiseConv) or conv.in_channels != x.channels:
        return None
    if not _has_32_bit_offsets(x, conv.out_channels):
        return None
    if (conv.kernel_size, conv.stride, conv.padding) == ((1, 1), (1, 1), (0, 0)) and conv.bias is None:
        return convolve_pointwise(_pad_channels(x), conv.weight.flatten(1), needs_moments, conv.groups, shuffle_groups)
    if not has_3x3_geometry(conv) or shuffle_groups > 1:
        return None
    if conv.groups == conv.in_channels == conv.out_channels:
        return convolve_depthwise(_pad_channels(x), conv.weight, needs_moments, conv.stride[0])
    is_image = x.raw.shape[-1] == 3 and not x.raw.requires_grad
    if is_image and conv.groups == 1 and conv.out_channels <= MAX_STEM_CHANNELS:
        weight = conv.weight.permute(0, 2, 3, 1).flatten(1)
        return convolve_pointwise(x, weight, needs_moments, stem_stride=conv.stride[0])
    return None


def _pad_channels(x: Deferred) -> Deferred:
    padding = -x.raw.shape[-1] % 8
    return x._replace(raw=F.pad(x.raw, (0, padding))) if padding else x


def _has_32_bit_offsets(x: Deferred, out_channels: int = 0) -> bool:
    return count_rows(x.raw) * pad_channel_count(max(x.channels, out_channels)) <= MAX_ELEMENT_COUNT


@cache
def _get_average_kernel(channels: int, device: torch.device) -> Tensor:
    return torch.full((channels, 1, 3, 3), 1 / 9, device=device)
