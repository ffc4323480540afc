"""The 3×3, stride-2 max pool. The affine and the activation are monotonic, so it selects raw values."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.kernels.triton.deferred import Deferred, count_rows
from zoo.kernels.triton.primitives import define_kernel, load_affine, load_float

_TILE_ELEMENTS = 1024


def pool_maximum(x: Deferred) -> Deferred:
    return x._replace(raw=_MaxPool.apply(x.raw, None if x.affine is None else x.affine.detach()))


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, affine: Tensor | None) -> Tensor:
        batch, height, width, channels = ctx.shape = x.shape
        y = x.new_empty(batch, triton.cdiv(height, 2), triton.cdiv(width, 2), channels)
        taps, block_c = torch.empty_like(y, dtype=torch.int8), triton.next_power_of_2(channels)
        block_m = max(1, _TILE_ELEMENTS // block_c)
        ctx.grid = (triton.cdiv(count_rows(y), block_m),)
        ctx.arguments = count_rows(y), height, width, channels, block_m, block_c
        _forward_kernel[ctx.grid](x, affine, y, taps, *ctx.arguments)
        ctx.save_for_backward(taps)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad_x = grad.new_empty(ctx.shape)
        _backward_kernel[ctx.grid](grad.contiguous(), *ctx.saved_tensors, grad_x, *ctx.arguments)
        return grad_x, None


@triton.jit
def _locate_windows(pixels: tl.tensor, height: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    """The input row, column and pixel index at the center of each output pixel's window."""
    out_height, out_width = (height + 1) // 2, (width + 1) // 2
    row, column = pixels // out_width % out_height * 2, pixels % out_width * 2
    return row, column, (pixels // (out_width * out_height) * height + row) * width + column


@define_kernel("pixel_count", "height", "width")
def _forward_kernel(
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    y_ptr: tl.tensor,
    taps_ptr: tl.tensor,
    pixel_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    pixels, channels = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None], tl.arange(0, BLOCK_C)
    row, column, center = _locate_windows(pixels, height, width)
    origin, mask = x_ptr + center * C + channels[None, :], (pixels < pixel_count) & (channels < C)[None, :]
    sign = tl.where(load_affine(affine_ptr, channels, C)[0] < 0, -1.0, 1.0)
    best, best_tap = tl.full((BLOCK_M, BLOCK_C), -float("inf"), tl.float32), tl.full((BLOCK_M, BLOCK_C), 4, tl.int32)
    for tap in tl.static_range(9):
        y, x = row + (tap // 3 - 1), column + (tap % 3 - 1)
        is_inside = mask & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        value = load_float(origin + ((tap // 3 - 1) * width + (tap % 3 - 1)) * C, is_inside) * sign
        is_greater = is_inside & ((value > best) | (value != value))  # NaN propagates.
        best, best_tap = tl.where(is_greater, value, best), tl.where(is_greater, tap, best_tap)
    tl.store(y_ptr + pixels * C + channels[None, :], best * sign, mask)
    tl.store(taps_ptr + pixels * C + channels[None, :], best_tap, mask)


@triton.jit
def _load_window(grad_ptr: tl.tensor, taps_ptr: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return load_float(grad_ptr + offsets, mask), tl.load(taps_ptr + offsets, mask, -1)


@triton.jit
def _route_gradient(window: tl.tuple, TAP: tl.constexpr) -> tl.tensor:
    return tl.where(window[1] == TAP, window[0], 0.0)


@define_kernel("pixel_count", "height", "width")
def _backward_kernel(
    grad_ptr: tl.tensor,
    taps_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    pixel_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Each output pixel writes the 2×2 input pixels from its window's center, which lie in four windows."""
    pixels, channels = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None], tl.arange(0, BLOCK_C)[None, :]
    row, column, center = _locate_windows(pixels, height, width)
    offsets, mask = pixels * C + channels, (pixels < pixel_count) & (channels < C)
    has_right, has_below, row_stride = mask & (column + 2 < width), mask & (row + 2 < height), (width + 1) // 2 * C
    own = _load_window(grad_ptr, taps_ptr, offsets, mask)
    right = _load_window(grad_ptr, taps_ptr, offsets + C, has_right)
    below = _load_window(grad_ptr, taps_ptr, offsets + row_stride, has_below)
    diagonal = _load_window(grad_ptr, taps_ptr, offsets + row_stride + C, has_right & has_below)
    origin = grad_x_ptr + center * C + channels
    has_odd_column, has_odd_row = mask & (column + 1 < width), mask & (row + 1 < height)
    tl.store(origin, _route_gradient(own, 4), mask)
    tl.store(origin + C, _route_gradient(own, 5) + _route_gradient(right, 3), has_odd_column)
    tl.store(origin + width * C, _route_gradient(own, 7) + _route_gradient(below, 1), has_odd_row)
    corner = _route_gradient(own, 8) + _route_gradient(right, 6) + _route_gradient(below, 2)
    tl.store(origin + (width + 1) * C, corner + _route_gradient(diagonal, 0), has_odd_column & has_odd_row)
