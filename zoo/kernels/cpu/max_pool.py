"""The 3×3, stride-2 max pool, with its gradient as a scatter.

torch's own gradient splits the channels between threads, which causes false sharing of each cache line.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


class ScatterMaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y, indices = F.max_pool2d(x, 3, stride=2, padding=1, return_indices=True)
        ctx.save_for_backward(indices.int())
        ctx.shape = x.shape
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (indices,) = ctx.saved_tensors
        grad_x = torch.empty(ctx.shape, dtype=grad.dtype, memory_format=torch.channels_last).zero_()
        grad_x.flatten(2).mT.scatter_add_(1, indices.long().flatten(2).mT, grad.flatten(2).mT)
        return grad_x
