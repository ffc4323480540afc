"""The 1×1 convolution, and the stem as one over image patches. Layers too wide for one tile use cuBLAS."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.blocks import Activation
from zoo.kernels.triton import tiles
from zoo.kernels.triton.batch_norm import compute_moments
from zoo.kernels.triton.deferred import Deferred, count_rows
from zoo.kernels.triton.dense_weight import DenseLayout, gather_dense_weight, get_dense_layout
from zoo.kernels.triton.materialize import launch_materialize, launch_materialize_backward
from zoo.kernels.triton.partial_sums import allocate_float32, reduce_partial_sums
from zoo.kernels.triton.primitives import (
    activate,
    apply_affine,
    backpropagate_activation,
    define_kernel,
    load_affine,
    load_output_gradient,
    store_column_sums,
    store_moments,
)

# The corrected gradient is rounded to 16 bits before its products. The uncorrected one is exactly representable, so a
# correction below half an ulp would always round away. This factor dithers the rounding, and the products undo it.
_DITHER = 0.7071


def convolve_pointwise(
    x: Deferred, weight: Tensor, needs_moments: bool, groups: int = 1, shuffle_groups: int = 1, stem_stride: int = 0
) -> tuple[Tensor, Tensor | None]:
    """The raw output and its moments. `weight` is (outputs, inputs / groups).

    With a `stem_stride`, the inputs are the 27 values of a 3×3 patch of `x`, an unpadded RGB image without gradient.
    """
    layout = get_dense_layout(len(weight), weight.shape[1] * groups, groups, shuffle_groups, x.raw.device)
    return _Pointwise.apply(x.raw, x.affine, weight.contiguous(), x.activation, layout, stem_stride, needs_moments)


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        affine: Tensor | None,
        weight: Tensor,
        activation: Activation,
        layout: DenseLayout,
        stem_stride: int,
        needs_moments: bool,
    ) -> tuple[Tensor, Tensor | None]:
        dense = gather_dense_weight(weight, layout, x.dtype)
        (outputs, inputs), (batch, height, width, _), stride = dense.shape, x.shape, stem_stride or 1
        y = x.new_empty(batch, triton.cdiv(height, stride), triton.cdiv(width, stride), outputs)
        if launch := tiles.plan_pointwise_forward(count_rows(y), inputs, outputs, x.device):
            moments = allocate_float32(x, launch.grid[1], 2, outputs) if needs_moments else None
            _forward_kernel[launch.grid](
                x, affine, dense, y, moments, count_rows(y), height, width, inputs, outputs, activation, stem_stride,
                **launch.options,
            )  # fmt: skip
        else:
            torch.mm(launch_materialize(x, affine, activation).view(-1, inputs), dense.T, out=y.view(-1, outputs))
            moments = compute_moments(y) if needs_moments else None
        ctx.save_for_backward(x, affine, dense, y if needs_moments else None)
        ctx.activation, ctx.layout, ctx.stem_stride, ctx.weight_shape = activation, layout, stem_stride, weight.shape
        return y, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_moments: Tensor | None) -> tuple[Tensor | None, ...]:
        x, affine, dense, y = ctx.saved_tensors
        grad, (outputs, inputs), indices = grad.contiguous(), dense.shape, ctx.layout.gradient_indices
        correction = None if grad_moments is None else grad_moments[0]
        if launch := tiles.plan_pointwise_backward(count_rows(grad), inputs, outputs, x.device):
            grad_x = None if ctx.stem_stride else torch.empty_like(x)
            partials = allocate_float32(x, launch.grid[1], outputs + 2, inputs)
            _backward_kernel[launch.grid](
                grad, y, correction, x, affine, dense, grad_x, partials, count_rows(grad), *x.shape[1:3],
                inputs, outputs, ctx.activation, ctx.stem_stride, _DITHER, **launch.options,
            )  # fmt: skip
            totals = reduce_partial_sums(partials, indices)
            grad_affine, grad_weight = (
                None if affine is None else totals[: 2 * inputs].view(2, -1),
                totals[2 * inputs :],
            )
        else:
            scale = 1.0 if y is None else _DITHER
            grad = (grad if y is None else _correct_gradient(grad, y, correction)).view(-1, outputs)
            value = launch_materialize(x, affine, ctx.activation).view(-1, inputs)
            grad_weight = reduce_partial_sums(_multiply_matrices(grad.T, value, 1 / scale)[None], indices[2 * inputs :])
            del value
            grad = _multiply_matrices(grad, dense, 1 / scale).view_as(x)
            grad_x, grad_affine, _ = launch_materialize_backward(grad, x, affine, ctx.activation)
        return grad_x, grad_affine, grad_weight.view(ctx.weight_shape), None, None, None, None


def _multiply_matrices(a: Tensor, b: Tensor, scale: float) -> Tensor:
    return a.new_empty(len(a), b.shape[1]).addmm_(a, b, beta=0, alpha=scale)


def _correct_gradient(grad: Tensor, y: Tensor, correction: Tensor | None) -> Tensor:
    """The gradient of `y` through BatchNorm's statistics too, times `_DITHER`."""
    corrected, (grid, options) = torch.empty_like(y), tiles.plan_elementwise(count_rows(y), y.shape[-1], y.device)
    _correction_kernel[grid](grad, y, correction, corrected, count_rows(y), y.shape[-1], _DITHER, **options)
    return corrected


@define_kernel("row_count")
def _correction_kernel(
    grad_ptr: tl.tensor,
    y_ptr: tl.tensor,
    correction_ptr: tl.tensor,
    corrected_ptr: tl.tensor,
    row_count: tl.tensor,
    C: tl.constexpr,
    DITHER: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    correction = load_affine(correction_ptr, channels, C)
    for start in range(tl.program_id(1) * BLOCK_M, row_count, tl.num_programs(1) * BLOCK_M):
        rows = (start + tl.arange(0, BLOCK_M))[:, None]
        offsets, mask = rows * C + channels[None, :], (rows < row_count) & (channels < C)[None, :]
        tl.store(
            corrected_ptr + offsets, DITHER * load_output_gradient(grad_ptr, y_ptr, offsets, mask, correction), mask
        )


@triton.jit
def _load_patches(
    image_ptr: tl.tensor,
    rows: tl.tensor,
    row_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    STRIDE: tl.constexpr,
) -> tl.tensor:
    """The 3×3 RGB patch of each output pixel in `rows`: 27 values, padded to 32."""
    out_height, out_width = (height - 1) // STRIDE + 1, (width - 1) // STRIDE + 1
    left = rows % out_width * STRIDE - 1
    top = rows // out_width % out_height * STRIDE - 1
    origin = ((rows // (out_width * out_height) * height + top) * width + left) * 3
    taps = tl.arange(0, 32)[None, :]
    y, x = top + taps // 9, left + taps % 9 // 3
    mask = (rows < row_count) & (taps < 27) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return tl.load(image_ptr + origin + (taps // 9 * width * 3 + taps % 9), mask, 0.0)


@define_kernel("row_count", "height", "width")
def _forward_kernel(
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    y_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    row_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    N: tl.constexpr,
    ACTIVATION: tl.constexpr,
    STEM_STRIDE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """K inputs and N outputs. BLOCK_K covers all inputs."""
    inputs, outputs = tl.arange(0, BLOCK_K), tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    weight_mask = (outputs < N)[None, :] & (inputs < K)[:, None]
    weight = tl.load(weight_ptr + outputs[None, :] * K + inputs[:, None], weight_mask, 0.0)
    affine = load_affine(affine_ptr, inputs, K)
    sums, squares = tl.zeros((BLOCK_M, BLOCK_N), tl.float32), tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in tl.range(tl.program_id(1) * BLOCK_M, row_count, tl.num_programs(1) * BLOCK_M, num_stages=STAGES):
        rows = (start + tl.arange(0, BLOCK_M))[:, None]
        if STEM_STRIDE:
            x = _load_patches(x_ptr, rows, row_count, height, width, STEM_STRIDE)
        else:
            x_mask = (rows < row_count) & (inputs < K)[None, :]
            x = tl.load(x_ptr + rows * K + inputs[None, :], x_mask, 0.0)
            if affine_ptr is not None:
                x = apply_affine(x.to(tl.float32), rows < row_count, affine, ACTIVATION)
        y = tl.dot(x.to(weight.dtype), weight)
        tl.store(y_ptr + rows * N + outputs[None, :], y, (rows < row_count) & (outputs < N)[None, :])
        sums += y
        squares += y * y
    store_moments(moments_ptr, sums, squares, outputs, N)


@define_kernel("row_count", "height", "width")
def _backward_kernel(
    grad_ptr: tl.tensor,
    y_ptr: tl.tensor,
    correction_ptr: tl.tensor,
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    row_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    N: tl.constexpr,
    ACTIVATION: tl.constexpr,
    STEM_STRIDE: tl.constexpr,
    DITHER: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """BLOCK_N covers all outputs. A row of partial sums is (N + 2, K): the weight's gradient, then the affine's."""
    inputs, outputs = tl.program_id(0) * BLOCK_K + tl.arange(0, BLOCK_K), tl.arange(0, BLOCK_N)
    weight_offsets = outputs[:, None] * K + inputs[None, :]
    weight_mask = (outputs < N)[:, None] & (inputs < K)[None, :]
    weight = tl.load(weight_ptr + weight_offsets, weight_mask, 0.0)
    scale, shift = load_affine(affine_ptr, inputs, K)
    correction = load_affine(correction_ptr, outputs, N)
    grad_weight = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    grad_scale, grad_shift = tl.zeros((BLOCK_M, BLOCK_K), tl.float32), tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
    for start in tl.range(tl.program_id(1) * BLOCK_M, row_count, tl.num_programs(1) * BLOCK_M, num_stages=STAGES):
        rows = (start + tl.arange(0, BLOCK_M))[:, None]
        y_offsets, y_mask = rows * N + outputs[None, :], (rows < row_count) & (outputs < N)[None, :]
        grad_y = (DITHER * load_output_gradient(grad_ptr, y_ptr, y_offsets, y_mask, correction)).to(weight.dtype)
        if STEM_STRIDE:
            value = _load_patches(x_ptr, rows, row_count, height, width, STEM_STRIDE)
        else:
            x_offsets, x_mask = rows * K + inputs[None, :], (rows < row_count) & (inputs < K)[None, :]
            value = tl.load(x_ptr + x_offsets, x_mask, 0.0)
            grad = tl.dot(grad_y, weight) * (1 / DITHER)
            if affine_ptr is not None:
                x = value.to(tl.float32)
                value = activate(x * scale + shift, ACTIVATION)
                grad = backpropagate_activation(grad, value, ACTIVATION)
                grad_scale += grad * x
                grad_shift += grad
                grad *= scale
            tl.store(grad_x_ptr + x_offsets, grad, x_mask)
        grad_weight = tl.dot(tl.trans(grad_y), value.to(weight.dtype), grad_weight)
    partials_ptr += tl.program_id(1) * (N + 2) * K
    tl.store(partials_ptr + weight_offsets, grad_weight * (1 / DITHER), weight_mask)
    store_column_sums(partials_ptr + N * K, (grad_scale, grad_shift), inputs, K)
