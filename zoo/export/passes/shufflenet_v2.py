"""ShuffleNet v2 with no shuffle and no split.

Each channel is produced by one convolution and consumed by one later unit. Each producer therefore emits one chunk of
channels per consumer, and each consumer concatenates its chunks.
"""

import itertools

import torch
from torch import Tensor, nn

from zoo.blocks import ShuffleUnitV2
from zoo.export.passes.layers import PADDING_CHANNEL, VECTOR_WIDTH, ChannelMap, FoldedConv, RewrittenLayer, pad_channels

Channel = tuple[int, int]
"""The index of its producer, and its index among that producer's outputs."""


class _Branch(nn.Module):
    """Computes new chunks from the chunks at `input_indices`."""

    def __init__(self, input_indices: list[int], trunk: list[nn.Module], producers: list[nn.Module]) -> None:
        super().__init__()
        self.input_indices, self.trunk, self.producers = input_indices, nn.Sequential(*trunk), nn.ModuleList(producers)

    def forward(self, chunks: list[Tensor]) -> list[Tensor]:
        inputs = [chunks[chunk_index] for chunk_index in self.input_indices]
        hidden = self.trunk(torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0])
        return [producer(hidden) for producer in self.producers]


class _Stage(nn.Module):
    def __init__(self, branches: list[_Branch]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        chunks = [x]
        for branch in self.branches:
            chunks += branch(chunks)
        return chunks[-1]


def rewrite_stage(layers: list[nn.Module], channel_map: ChannelMap) -> RewrittenLayer:
    first, *units = (layer for layer in layers if isinstance(layer, ShuffleUnitV2))
    assert first.shortcut is not None
    branches = [[FoldedConv.from_module(block) for block in branch] for branch in (first.shortcut, first.branch)]
    branches += [[FoldedConv.from_module(block) for block in unit.branch] for unit in units]
    branch_channels = len(branches[0][-1].weight)
    consumed_channels = _trace_consumed_channels(branch_channels, len(units))

    chunks: list[list[Channel]] = [[]]  # Chunk 0 is the stage's input.
    rewritten_branches = []
    for producer, (*trunk, last) in enumerate(branches):
        input_indices, hidden_map = (
            _gather_chunks(chunks, consumed_channels[producer - 2]) if producer >= 2 else ([0], channel_map)
        )
        hidden = []
        if len(trunk) == 2:
            hidden.append(trunk[0].build_pointwise(hidden_map, hidden_map := pad_channels(range(branch_channels))))
        hidden.append(trunk[-1].build_depthwise(hidden_map))
        outputs = [pad_channels(chunk) for chunk in _split_by_consumer(producer, consumed_channels)]
        rewritten_branches.append(
            _Branch(input_indices, hidden, [last.build_pointwise(hidden_map, chunk) for chunk in outputs])
        )
        chunks += [[(producer, index) for index in chunk] for chunk in outputs]

    input_indices, channel_map = _gather_chunks(chunks, consumed_channels[-1])
    final_conv: nn.Module = nn.Identity()
    if not isinstance(layers[-1], ShuffleUnitV2):
        folded_conv = FoldedConv.from_module(layers[-1])
        final_conv = folded_conv.build_pointwise(
            channel_map, channel_map := pad_channels(range(len(folded_conv.weight)))
        )
    return _Stage([*rewritten_branches, _Branch(input_indices, [], [final_conv])]), channel_map


def _trace_consumed_channels(branch_channels: int, unit_count: int) -> list[list[Channel]]:
    """The input channels of each stride-1 unit, followed by the stage's output channels."""
    passthrough, consumed_channels = [(0, index) for index in range(branch_channels)], []
    for producer in range(1, unit_count + 2):
        state = list(
            itertools.chain(*zip(passthrough, [(producer, index) for index in range(branch_channels)], strict=True))
        )
        passthrough = state[:branch_channels]
        consumed_channels.append(state[branch_channels:] if producer <= unit_count else state)
    return consumed_channels


def _split_by_consumer(producer: int, consumed_channels: list[list[Channel]]) -> list[list[int]]:
    """One chunk per consumer. Chunk sizes halve, so the last consumers share a single vector-wide chunk."""
    indices_by_consumer = [
        [index for source, index in channels if source == producer] for channels in consumed_channels
    ]
    chunks = []
    while sum(map(len, indices_by_consumer)) > VECTOR_WIDTH:
        chunks.append(indices_by_consumer.pop(0))
    return [chunk for chunk in (*chunks, list(itertools.chain(*indices_by_consumer))) if chunk]


def _gather_chunks(chunks: list[list[Channel]], channels: list[Channel]) -> tuple[list[int], ChannelMap]:
    index_by_channel = {channel: index for index, channel in enumerate(channels)}
    input_indices = [
        chunk_index for chunk_index, chunk in enumerate(chunks) if not index_by_channel.keys().isdisjoint(chunk)
    ]
    return input_indices, [
        index_by_channel.get(channel, PADDING_CHANNEL)
        for chunk_index in input_indices
        for channel in chunks[chunk_index]
    ]
