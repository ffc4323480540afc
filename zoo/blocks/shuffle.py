"""ShuffleNet's channel shuffle."""

import torch.fx
from torch import Tensor, nn


@torch.fx.wrap  # FX cannot trace a condition on a shape, so it records the call.
def count_group_channels(channels: int, groups: int) -> int:
    if channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    return channels // groups


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """View the channels as `groups` rows and transpose: six in two groups become 0 3 1 4 2 5."""
    return x.unflatten(1, (groups, count_group_channels(x.size(1), groups))).transpose(1, 2).flatten(1, 2)


class ChannelShuffle(nn.Module):
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return channel_shuffle(x, self.groups)

    def extra_repr(self) -> str:
        return f"groups={self.groups}"
