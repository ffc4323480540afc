"""All gradients in one tensor at a fixed address, which CUDA graphs share and one all-reduce sums."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from zoo.distributed import DistributedContext

# The fused optimizers vectorize only aligned tensors.
_ALIGNMENT = 32


class GradientBuffer:
    def __init__(self, model: nn.Module, distributed: DistributedContext) -> None:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() + -parameter.numel() % _ALIGNMENT for parameter in self._parameters]
        self._buffer = self._parameters[0].new_zeros(sum(sizes))
        self._views = [
            chunk.as_strided(parameter.shape, parameter.stride())
            for chunk, parameter in zip(self._buffer.split(sizes), self._parameters, strict=True)
        ]
        self._process_group = distributed.create_gradient_group() if distributed.world_size > 1 else None

    @contextmanager
    def collect_gradients(self) -> Iterator[None]:
        """Store the sum of the block's backward passes. Afterwards, each `grad` is a view of the buffer."""
        for parameter in self._parameters:
            parameter.grad = None  # Accumulating into the views would launch a kernel per parameter.
        yield
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._parameters]
        torch._foreach_copy_(self._views, gradients)
        for parameter, view in zip(self._parameters, self._views, strict=True):
            parameter.grad = view

    def all_reduce(self) -> None:
        if self._process_group is not None:
            torch.distributed.all_reduce(self._buffer, group=self._process_group)
