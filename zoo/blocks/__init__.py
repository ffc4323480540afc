"""The operators and units that the networks are built from, as plain modules.

Every block takes (N, C, H, W) tensors and can be traced, hooked, pruned and quantized. `zoo.kernels` holds faster
equivalents that use the same parameters.
"""

from zoo.blocks.channelwise import ChannelwiseConv, DWSCWConv, GCWConv
from zoo.blocks.conv import Activation, ConvBlock, DepthwiseConv, DWSConv
from zoo.blocks.group_modules import GCWM, GM
from zoo.blocks.heads import CCL, LinearHead
from zoo.blocks.pool import MaxPool
from zoo.blocks.shuffle import ChannelShuffle, channel_shuffle
from zoo.blocks.shuffle_units import ShuffleUnitV1, ShuffleUnitV2

__all__ = [
    "CCL",
    "GCWM",
    "GM",
    "Activation",
    "ChannelShuffle",
    "ChannelwiseConv",
    "ConvBlock",
    "DWSCWConv",
    "DWSConv",
    "DepthwiseConv",
    "GCWConv",
    "LinearHead",
    "MaxPool",
    "ShuffleUnitV1",
    "ShuffleUnitV2",
    "channel_shuffle",
]
