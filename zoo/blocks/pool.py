"""The max pool of the ShuffleNet stem."""

from torch import nn


class MaxPool(nn.MaxPool2d):
    def __init__(self) -> None:
        super().__init__(3, stride=2, padding=1)
