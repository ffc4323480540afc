"""The depthwise 3×3 convolution. A program owns BLOCK_M output columns and iterates over their rows."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.blocks import Activation
from zoo.kernels.triton import tiles
from zoo.kernels.triton.deferred import Deferred, pad_channel_count
from zoo.kernels.triton.partial_sums import allocate_float32, reduce_partial_sums
from zoo.kernels.triton.primitives import (
    apply_affine,
    define_kernel,
    load_affine,
    load_float,
    load_output_gradient,
    store_column_sums,
    store_input_gradient,
    store_moments,
)


def convolve_depthwise(x: Deferred, weight: Tensor, needs_moments: bool, stride: int) -> tuple[Tensor, Tensor | None]:
    """The raw output and its moments."""
    return _Depthwise.apply(x.raw, x.affine, weight.contiguous(), x.activation, stride, needs_moments)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        affine: Tensor | None,
        weight: Tensor,
        activation: Activation,
        stride: int,
        needs_moments: bool,
    ) -> tuple[Tensor, Tensor | None]:
        batch, height, width, channels = x.shape
        y = x.new_empty(batch, triton.cdiv(height, stride), triton.cdiv(width, stride), channels)
        ctx.column_count, ctx.stride = batch * y.shape[2], stride
        ctx.arguments = ctx.column_count, height, width, len(weight), channels, stride, activation
        grid, options = tiles.plan_depthwise_forward(ctx.column_count, channels, stride, x.device)
        moments = allocate_float32(x, grid[1], 2, channels) if needs_moments else None
        _forward_kernel[grid](x, affine, weight, y, moments, *ctx.arguments, **options)
        ctx.save_for_backward(x, affine, weight, y if needs_moments else None)
        return y, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_moments: Tensor | None) -> tuple[Tensor | None, ...]:
        x, affine, weight, y = ctx.saved_tensors
        channels, correction = x.shape[-1], None if grad_moments is None else grad_moments[0]
        grid, options = tiles.plan_depthwise_backward(ctx.column_count, channels, ctx.stride, x.device)
        grad_x, partials = torch.empty_like(x), allocate_float32(x, grid[1], 11, channels)
        _backward_kernel[grid](
            grad.contiguous(), y, correction, x, affine, weight, grad_x, partials, *ctx.arguments, **options
        )
        totals = reduce_partial_sums(partials, _get_gradient_indices(len(weight), x.device))
        grad_affine = None if affine is None else totals[: 2 * channels].view(2, -1)
        return grad_x, grad_affine, totals[2 * channels :].view(weight.shape), None, None, None


@cache
def _get_gradient_indices(channels: int, device: torch.device) -> Tensor:
    """For each element of the affine and then of the weight, its index in a row of partial sums."""
    indices = torch.arange(11 * pad_channel_count(channels)).view(11, -1)
    return torch.cat((indices[9:].flatten(), indices[:9, :channels].T.flatten())).int().to(device)


@triton.jit
def _load_taps(weight_ptr: tl.tensor, channels: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """One row of the 3×3 kernels."""
    pointer, mask = weight_ptr + channels * 9, channels < COUNT
    left, center, right = load_float(pointer, mask), load_float(pointer + 1, mask), load_float(pointer + 2, mask)
    return left[None, :], center[None, :], right[None, :]


@triton.jit
def _load_neighbors(
    pointer: tl.tensor,
    masks: tl.tuple,
    is_inside: tl.tensor,
    affine: tl.tuple,
    C: tl.constexpr,
    HAS_AFFINE: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> tl.tuple:
    """The input's values to the left of, at and to the right of `pointer`."""
    values = ()
    for index in tl.static_range(3):
        value = load_float(pointer + (index - 1) * C, masks[index] & is_inside)
        if HAS_AFFINE:
            value = apply_affine(value, masks[index] & is_inside, affine, ACTIVATION)
        values += (value,)
    return values


@triton.jit
def _accumulate_taps(total: tl.tensor, taps: tl.tuple, values: tl.tuple) -> tl.tensor:
    return total + taps[0] * values[0] + taps[1] * values[1] + taps[2] * values[2]


@triton.jit
def _add_to_element(totals: tl.tuple, INDEX: tl.constexpr, addend: tl.tensor) -> tl.tuple:
    updated = ()
    for index in tl.static_range(len(totals)):
        updated += (totals[index] + addend if index == INDEX else totals[index],)
    return updated


@triton.jit
def _is_less(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Triton's interpreter cannot broadcast the result of comparing two scalars."""
    return a < tl.full((1, 1), b, tl.int32)


@define_kernel("column_count", "height", "width")
def _forward_kernel(
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    y_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    column_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    COUNT: tl.constexpr,
    C: tl.constexpr,
    STRIDE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """COUNT channels, padded to C."""
    HAS_AFFINE: tl.constexpr = affine_ptr is not None
    out_height, out_width = (height - 1) // STRIDE + 1, (width - 1) // STRIDE + 1
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    affine = load_affine(affine_ptr, channels, C)
    top_taps = _load_taps(weight_ptr, channels, COUNT)
    middle_taps = _load_taps(weight_ptr + 3, channels, COUNT)
    bottom_taps = _load_taps(weight_ptr + 6, channels, COUNT)
    zero = tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    sums, squares = zero, zero
    for start in range(tl.program_id(1) * BLOCK_M, column_count, tl.num_programs(1) * BLOCK_M):
        columns = (start + tl.arange(0, BLOCK_M))[:, None]
        image, column = columns // out_width, columns % out_width
        mask = (columns < column_count) & (channels < C)[None, :]
        masks = (mask & (column > 0), mask, mask & (column * STRIDE + 1 < width))
        source = x_ptr + (image * height * width + column * STRIDE) * C + channels[None, :]
        target = y_ptr + (image * out_height * out_width + column) * C + channels[None, :]
        # What the input rows read so far contribute to this output row and to the next.
        current, following = zero, zero
        if STRIDE == 1:
            values = _load_neighbors(source, masks, mask, affine, C, HAS_AFFINE, ACTIVATION)
            current, following = _accumulate_taps(zero, middle_taps, values), _accumulate_taps(zero, top_taps, values)
        for row in tl.range(0, out_height, num_stages=STAGES):
            if STRIDE == 2:
                middle = _load_neighbors(source + 2 * row * width * C, masks, mask, affine, C, HAS_AFFINE, ACTIVATION)
                current = _accumulate_taps(current, middle_taps, middle)
            below = row * STRIDE + 1
            bottom = _load_neighbors(
                source + below * width * C, masks, _is_less(below, height), affine, C, HAS_AFFINE, ACTIVATION
            )
            y = _accumulate_taps(current, bottom_taps, bottom)
            if STRIDE == 1:
                current = _accumulate_taps(following, middle_taps, bottom)
                following = _accumulate_taps(zero, top_taps, bottom)
            else:
                current = _accumulate_taps(zero, top_taps, bottom)
            tl.store(target + row * out_width * C, y, mask)
            sums += y
            squares += y * y
    store_moments(moments_ptr, sums, squares, channels, C)


@triton.jit
def _load_gradient_row(
    grad_ptr: tl.tensor,
    y_ptr: tl.tensor,
    offsets: tl.tensor,
    masks: tl.tuple,
    is_inside: tl.tensor,
    correction: tl.tuple,
    C: tl.constexpr,
    STRIDE: tl.constexpr,
) -> tl.tuple:
    """The output's gradients to the right of, at and, for stride 1, to the left of `offsets`."""
    grads = ()
    for index in tl.static_range(4 - STRIDE):
        grad = load_output_gradient(grad_ptr, y_ptr, offsets + (1 - index) * C, masks[index] & is_inside, correction)
        grads += (grad,)
    return grads


@define_kernel("column_count", "height", "width")
def _backward_kernel(
    grad_ptr: tl.tensor,
    y_ptr: tl.tensor,
    correction_ptr: tl.tensor,
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    column_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    COUNT: tl.constexpr,
    C: tl.constexpr,
    STRIDE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """A row of partial sums is (11, C): the nine taps' gradients, then the affine's."""
    HAS_AFFINE: tl.constexpr = affine_ptr is not None
    out_height, out_width = (height - 1) // STRIDE + 1, (width - 1) // STRIDE + 1
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    affine, correction = load_affine(affine_ptr, channels, C), load_affine(correction_ptr, channels, C)
    taps = (
        _load_taps(weight_ptr, channels, COUNT)
        + _load_taps(weight_ptr + 3, channels, COUNT)
        + _load_taps(weight_ptr + 6, channels, COUNT)
    )
    zero = tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    grad_taps, grad_affine = (zero, zero, zero, zero, zero, zero, zero, zero, zero), (zero, zero)
    for start in range(tl.program_id(1) * BLOCK_M, column_count, tl.num_programs(1) * BLOCK_M):
        columns = (start + tl.arange(0, BLOCK_M))[:, None]
        image, column = columns // out_width, columns % out_width
        mask = (columns < column_count) & (channels < C)[None, :]
        x_origin = (image * height * width + column * STRIDE) * C + channels[None, :]
        y_origin = (image * out_height * out_width + column) * C + channels[None, :]
        y_masks = (mask & (column + 1 < out_width), mask, mask & (column > 0))
        top = (zero, zero, zero)
        middle = _load_gradient_row(grad_ptr, y_ptr, y_origin, y_masks, mask, correction, C, STRIDE)
        for row in tl.range(0, out_height, num_stages=STAGES):
            below, is_inside = y_origin + (row + 1) * out_width * C, _is_less(row + 1, out_height)
            bottom = _load_gradient_row(grad_ptr, y_ptr, below, y_masks, is_inside, correction, C, STRIDE)
            window = (bottom, middle, top)
            # Input pixel (row · STRIDE + dy, column · STRIDE + dx) is read by the taps (i, j) of matching parity.
            for dy in tl.static_range(STRIDE):
                for dx in tl.static_range(STRIDE):
                    grad = zero
                    for i in tl.static_range((1 + dy) % STRIDE, 3, STRIDE):
                        for j in tl.static_range((1 + dx) % STRIDE, 3, STRIDE):
                            grad += taps[3 * i + j] * window[(i + STRIDE - 1) // STRIDE][(j + STRIDE - 1) // STRIDE]
                    offsets = x_origin + ((row * STRIDE + dy) * width + dx) * C
                    x_mask = mask
                    if dx:
                        x_mask &= 2 * column + 1 < width
                    if dy:
                        x_mask &= _is_less(2 * row + 1, height)
                    value, grad_affine = store_input_gradient(
                        x_ptr, grad_x_ptr, offsets, x_mask, grad, affine, grad_affine, HAS_AFFINE, ACTIVATION
                    )
                    for i in tl.static_range((1 + dy) % STRIDE, 3, STRIDE):
                        for j in tl.static_range((1 + dx) % STRIDE, 3, STRIDE):
                            grad_y = window[(i + STRIDE - 1) // STRIDE][(j + STRIDE - 1) // STRIDE]
                            grad_taps = _add_to_element(grad_taps, 3 * i + j, value * grad_y)
            if STRIDE == 1:
                # Triton does not prefetch in a loop that carries a value for two iterations, so make new values.
                top = (middle[0] + 0.0, middle[1] + 0.0, middle[2] + 0.0)
            middle = bottom
    store_column_sums(partials_ptr + tl.program_id(1) * 11 * C, grad_taps + grad_affine, channels, C)
