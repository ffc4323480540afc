"""ShuffleNet v2's concatenation and shuffle, optionally with the next unit's split."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.kernels.triton.deferred import Deferred, count_rows, pad_channel_count
from zoo.kernels.triton.primitives import define_kernel

_TILE_ELEMENTS = 2048


def interleave(a: Deferred, b: Deferred, split: bool) -> list[Deferred]:
    """The channels a0 b0 a1 b1 ..., as one value or as two halves. `a` and `b` must defer the same activation."""
    raws = _Interleave.apply(a.raw, b.raw, a.channels, split)
    affines = (None, None) if a.affine is None else _Interleave.apply(a.affine, b.affine, a.channels, split)
    channels = a.channels if split else 2 * a.channels
    return [Deferred(raws[index], channels, affines[index], a.activation) for index in range(2 if split else 1)]


class _Interleave(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, count: int, split: bool) -> tuple[Tensor, Tensor | None]:
        channels = a.shape[-1]
        low = a.new_empty(*a.shape[:-1], channels if split else pad_channel_count(2 * count))
        high = torch.empty_like(low) if split else None
        block_c = triton.next_power_of_2(channels)
        block_m = max(1, _TILE_ELEMENTS // block_c)
        ctx.grid, ctx.shape = (triton.cdiv(count_rows(a), block_m),), a.shape
        ctx.arguments = count_rows(a), count, channels, low.shape[-1], block_m, block_c
        _forward_kernel[ctx.grid](a, b, low, high, *ctx.arguments)
        return low, high

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_low: Tensor, grad_high: Tensor | None) -> tuple[Tensor | None, ...]:
        grad_a, grad_b = grad_low.new_empty(ctx.shape), grad_low.new_empty(ctx.shape)
        grad_high = None if grad_high is None else grad_high.contiguous()
        _backward_kernel[ctx.grid](grad_a, grad_b, grad_low.contiguous(), grad_high, *ctx.arguments)
        return grad_a, grad_b, None, None


@define_kernel("row_count")
def _forward_kernel(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    low_ptr: tl.tensor,
    high_ptr: tl.tensor,
    row_count: tl.tensor,
    COUNT: tl.constexpr,
    C: tl.constexpr,
    OUT_C: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """a and b have COUNT channels, padded to C. low has OUT_C."""
    rows = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    channels, outputs = tl.arange(0, BLOCK_C)[None, :], tl.arange(0, 2 * BLOCK_C)[None, :]
    offsets, mask = rows * C + channels, (rows < row_count) & (channels < C)
    mixed = tl.interleave(tl.load(a_ptr + offsets, mask, 0.0), tl.load(b_ptr + offsets, mask, 0.0))
    if high_ptr is not None:
        high_mask = (rows < row_count) & (outputs >= COUNT) & (outputs < COUNT + C)
        tl.store(high_ptr + rows * C + outputs - COUNT, mixed, high_mask)
        mixed = tl.where(outputs < COUNT, mixed, 0.0)
    tl.store(low_ptr + rows * OUT_C + outputs, mixed, (rows < row_count) & (outputs < OUT_C))


@define_kernel("row_count")
def _backward_kernel(
    grad_a_ptr: tl.tensor,
    grad_b_ptr: tl.tensor,
    grad_low_ptr: tl.tensor,
    grad_high_ptr: tl.tensor,
    row_count: tl.tensor,
    COUNT: tl.constexpr,
    C: tl.constexpr,
    OUT_C: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    channels, outputs = tl.arange(0, BLOCK_C)[None, :], tl.arange(0, 2 * BLOCK_C)[None, :]
    mixed = tl.load(grad_low_ptr + rows * OUT_C + outputs, (rows < row_count) & (outputs < OUT_C), 0.0)
    if grad_high_ptr is not None:
        high_mask = (rows < row_count) & (outputs >= COUNT) & (outputs < 2 * COUNT)
        mixed = tl.where(outputs < COUNT, mixed, tl.load(grad_high_ptr + rows * C + outputs - COUNT, high_mask, 0.0))
    grad_a, grad_b = tl.split(tl.reshape(mixed, (BLOCK_M, BLOCK_C, 2)))
    offsets, mask = rows * C + channels, (rows < row_count) & (channels < C)
    tl.store(grad_a_ptr + offsets, grad_a, mask)
    tl.store(grad_b_ptr + offsets, grad_b, mask)
