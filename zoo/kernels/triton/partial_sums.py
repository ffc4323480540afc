"""The deterministic reduction of the programs' partial sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from zoo.kernels.triton.primitives import define_kernel


def allocate_float32(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def reduce_partial_sums(partials: Tensor, indices: Tensor | None = None) -> Tensor:
    """`partials.flatten(1)[:, indices].sum(0)` in float32."""
    row_length = partials.shape[1:].numel()
    count = row_length if indices is None else len(indices)
    totals = allocate_float32(partials, count)
    block_p, block = (1, 1024) if len(partials) == 1 else (64, 64) if count > 8192 or len(partials) <= 64 else (512, 8)
    _reduce_kernel[(triton.cdiv(count, block),)](
        partials, indices, totals, len(partials), row_length, count, block_p, block, num_warps=8
    )
    return totals


@define_kernel("partial_count", "row_length", "count")
def _reduce_kernel(
    partials_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    partial_count: tl.tensor,
    row_length: tl.tensor,
    count: tl.tensor,
    BLOCK_P: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if indices_ptr is None:
        indices = tl.minimum(offsets, count - 1)
    else:
        indices = tl.load(indices_ptr + offsets, offsets < count, 0)
    totals = tl.zeros((BLOCK_P, BLOCK), tl.float32)
    for start in range(0, partial_count, BLOCK_P):
        rows = (start + tl.arange(0, BLOCK_P))[:, None]
        totals += tl.load(partials_ptr + rows * row_length + indices[None, :], rows < partial_count, 0.0).to(tl.float32)
    tl.store(totals_ptr + offsets, tl.sum(totals, 0), offsets < count)
