"""The form in which fused kernels exchange activations."""

from typing import NamedTuple

from torch import Tensor

from zoo.blocks import Activation

MAX_ELEMENT_COUNT = 2**31 - 1
"""The convolution and pooling kernels use 32-bit offsets."""


class Deferred(NamedTuple):
    """The value activation(raw * affine[0] + affine[1]), which its consumer computes as it loads `raw`.

    Channels from `channels` on are padding and equal zero. Without an affine there is no activation.
    """

    raw: Tensor
    channels: int
    affine: Tensor | None = None
    activation: Activation = None


def pad_channel_count(channels: int) -> int:
    return channels + -channels % 8


def count_rows(raw: Tensor) -> int:
    return raw.shape[:-1].numel()
