"""A 1×1 convolution's weight as one dense matrix, which absorbs groups, a following shuffle and channel padding."""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from zoo.kernels.triton.primitives import define_kernel


class DenseLayout(NamedTuple):
    weight_indices: Tensor
    """For each element of the padded (outputs, inputs) matrix, its index in the weight, or -1 for a zero."""
    gradient_indices: Tensor
    """For each element of the input's affine and then of the weight, its index in a row of partial sums."""


@cache
def get_dense_layout(outputs: int, inputs: int, groups: int, shuffle_groups: int, device: torch.device) -> DenseLayout:
    """A row of partial sums is the dense matrix's gradient, followed by the affine's."""
    blocks = torch.arange(1, outputs * inputs // groups + 1).view(groups, outputs // groups, -1)
    dense = torch.block_diag(*blocks).view(shuffle_groups, -1, inputs).transpose(0, 1).flatten(0, 1)
    dense = F.pad(dense, (0, -inputs % 8, 0, -outputs % 8)) - 1
    positions = torch.empty(blocks.numel() + 1, dtype=torch.int64)
    positions[dense.flatten()] = torch.arange(dense.numel())  # The zeros all map to the extra last element.
    gradient_indices = torch.cat((dense.numel() + torch.arange(2 * dense.shape[1]), positions[:-1]))
    return DenseLayout(dense.int().to(device), gradient_indices.int().to(device))


def gather_dense_weight(weight: Tensor, layout: DenseLayout, dtype: torch.dtype) -> Tensor:
    dense = torch.empty_like(layout.weight_indices, dtype=dtype)
    _gather_kernel[(triton.cdiv(dense.numel(), 512),)](weight, layout.weight_indices, dense, dense.numel(), 512)
    return dense


@define_kernel("count")
def _gather_kernel(
    weight_ptr: tl.tensor, indices_ptr: tl.tensor, dense_ptr: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    indices = tl.load(indices_ptr + offsets, offsets < count, -1)
    tl.store(dense_ptr + offsets, tl.load(weight_ptr + indices, indices >= 0, 0.0), offsets < count)
