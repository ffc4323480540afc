"""The layers that turn a feature map into logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LinearHead(nn.Module):
    """Global average pooling, then a linear layer."""

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, num_classes)
        nn.init.normal_(self.linear.weight, std=0.01)
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(F.adaptive_avg_pool2d(x, 1).flatten(1))


class CCL(nn.Module):
    """Convolutional classification layer: one kernel, as large as the map, slides along the channels.

    A feature map that is not `size` × `size` is adaptively average-pooled to that.
    """

    def __init__(self, channels: int, num_classes: int, size: int = 7) -> None:
        super().__init__()
        if num_classes > channels:
            raise ValueError(
                f"the convolutional classification layer gives at most one class per channel, "
                f"and {num_classes} classes are more than its {channels} channels"
            )
        self.channels, self.num_classes, self.size = channels, num_classes, size
        weight = torch.empty(channels - num_classes + 1, size, size)
        bound = weight.numel() ** -0.5
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        volume = F.adaptive_avg_pool2d(x, self.size).unsqueeze(1)
        return F.conv3d(volume, self.weight[None, None]).flatten(1)

    def extra_repr(self) -> str:
        return f"{self.channels}, {self.num_classes}, size={self.size}"
