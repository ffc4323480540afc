"""ShuffleNet v1, with every group padded to a multiple of VECTOR_WIDTH.

A shuffle connects every pair of groups, so it folds only into a dense convolution, which is faster for narrow units.
"""

import itertools
from dataclasses import replace

import torch
from torch import nn

from zoo.blocks import ShuffleUnitV1
from zoo.export.passes.layers import (
    PADDING_CHANNEL,
    VECTOR_WIDTH,
    ChannelMap,
    ConcatBranches,
    FoldedConv,
    Residual,
    RewrittenLayer,
    Shuffle,
    pad_channels,
)

# The largest ratio of dense to padded grouped MACs at which removing the shuffle is worthwhile.
_MAX_DENSE_MAC_RATIO = 1.5


def rewrite_stage(units: list[nn.Module], channel_map: ChannelMap) -> RewrittenLayer:
    layers = nn.Sequential()
    for unit in units:
        assert isinstance(unit, ShuffleUnitV1)
        if unit.stride == 1:
            branch = _rewrite_branch(unit, FoldedConv.from_module(unit.expand), channel_map, channel_map)
            layers.append(Residual(*branch)).append(nn.ReLU(inplace=True))
        else:
            layer, channel_map = _rewrite_downsampling_unit(unit, channel_map)
            layers.append(layer)
    return layers, channel_map


def _rewrite_downsampling_unit(unit: ShuffleUnitV1, channel_map: ChannelMap) -> RewrittenLayer:
    channels, expand = max(channel_map) + 1, replace(FoldedConv.from_module(unit.expand), activation="relu")
    branch_channels = len(expand.weight)
    # As a convolution, because mobile runtimes' average pools do not count the padding. Its input is never negative.
    box_filter = FoldedConv(torch.full((channels, 1, 3, 3), 1 / 9), torch.zeros(channels), stride=2)
    pool = box_filter.build_depthwise(channel_map)
    if FoldedConv.from_module(unit.reduce).groups != expand.groups:
        return _rewrite_first_unit(unit, pool, expand, channel_map)
    outputs = channel_map if branch_channels == channels else pad_channels(range(branch_channels))
    branch = nn.Sequential(*_rewrite_branch(unit, expand, channel_map, outputs))
    if unit.shortcut_first:
        return ConcatBranches(pool, branch), channel_map + _offset_channels(outputs, channels)
    return ConcatBranches(branch, pool), outputs + _offset_channels(channel_map, branch_channels)


def _rewrite_first_unit(
    unit: ShuffleUnitV1, pool: nn.Module, expand: FoldedConv, channel_map: ChannelMap
) -> RewrittenLayer:
    """The shortcut and the branch cross the next unit's group boundaries, so one dense convolution writes both."""
    channels, bottleneck = max(channel_map) + 1, len(unit.depthwise.norm.weight)
    bottleneck_map = pad_channels(range(bottleneck))
    bottleneck_layers = _rewrite_bottleneck(unit, channel_map, bottleneck_map, groups=1)
    rotation = 0 if unit.shortcut_first else -channels
    matrix = torch.block_diag(torch.eye(channels).double(), expand.matrix).roll(rotation, 0)
    bias = torch.cat((torch.zeros(channels), expand.bias)).roll(rotation)
    outputs = pad_channels(range(len(matrix)), expand.groups)
    merge = FoldedConv(matrix, bias, activation="relu").build_pointwise(
        channel_map + _offset_channels(bottleneck_map, channels), outputs
    )
    return nn.Sequential(ConcatBranches(pool, nn.Sequential(*bottleneck_layers)), merge), outputs


def _rewrite_branch(
    unit: ShuffleUnitV1, expand: FoldedConv, inputs: ChannelMap, outputs: ChannelMap
) -> list[nn.Module]:
    groups, bottleneck = expand.groups, range(len(unit.depthwise.norm.weight))
    bottleneck_map = (
        _map_shuffled_channels(len(bottleneck), groups) if unit.shuffle.groups > 1 else pad_channels(bottleneck, groups)
    )
    if len(dense := pad_channels(bottleneck)) <= _MAX_DENSE_MAC_RATIO * len(bottleneck_map) / groups:
        bottleneck_map, groups = dense, 1
    return [
        *_rewrite_bottleneck(unit, inputs, bottleneck_map, groups),
        expand.build_pointwise(bottleneck_map, outputs, groups),
    ]


def _rewrite_bottleneck(
    unit: ShuffleUnitV1, inputs: ChannelMap, bottleneck_map: ChannelMap, groups: int
) -> list[nn.Module]:
    """Reduce, shuffle and depthwise. `bottleneck_map` maps the channels by their index after the shuffle."""
    reduce, shuffle_groups = FoldedConv.from_module(unit.reduce), unit.shuffle.groups
    source_indices = [*torch.arange(len(reduce.weight)).view(shuffle_groups, -1).T.flatten().tolist(), PADDING_CHANNEL]
    reduced = [source_indices[channel] for channel in bottleneck_map]
    depthwise = FoldedConv.from_module(unit.depthwise).build_depthwise(bottleneck_map)
    if 1 in (groups, shuffle_groups):
        return [reduce.build_pointwise(inputs, reduced, groups), depthwise]
    unshuffled = [channel for group in range(groups) for channel in reduced[group::groups]]
    return [reduce.build_pointwise(inputs, unshuffled, groups), Shuffle(groups), depthwise]


def _map_shuffled_channels(channels: int, groups: int) -> ChannelMap:
    """Every `groups`-th channel comes from the same input group, so each offset must preserve that alignment."""
    size = channels // groups

    def get_group_offset(group: int, padded_size: int) -> int:
        return group * padded_size + group * (size - padded_size) % groups

    padded_sizes = itertools.count(len(pad_channels(range(size))), VECTOR_WIDTH)
    padded_size = next(
        padded_size
        for padded_size in padded_sizes
        if all(get_group_offset(g, padded_size) + size <= (g + 1) * padded_size for g in range(groups))
    )
    channel_map = [PADDING_CHANNEL] * (groups * padded_size)
    for group in range(groups):
        offset = get_group_offset(group, padded_size)
        channel_map[offset : offset + size] = range(group * size, (group + 1) * size)
    return channel_map


def _offset_channels(channel_map: ChannelMap, offset: int) -> ChannelMap:
    return [PADDING_CHANNEL if channel == PADDING_CHANNEL else channel + offset for channel in channel_map]
