"""Computing a deferred value, with an optional residual sum."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.blocks import Activation
from zoo.kernels.triton import tiles
from zoo.kernels.triton.deferred import Deferred, count_rows
from zoo.kernels.triton.partial_sums import allocate_float32, reduce_partial_sums
from zoo.kernels.triton.primitives import (
    activate,
    backpropagate_activation,
    define_kernel,
    load_affine,
    load_float,
    store_column_sums,
    store_input_gradient,
)


def materialize(x: Deferred, residual: Tensor | None = None, final_activation: Activation = None) -> Deferred:
    """final_activation(x + residual), with nothing deferred."""
    if x.affine is None and residual is None and final_activation is None:
        return x
    return Deferred(_Materialize.apply(x.raw, x.affine, residual, x.activation, final_activation), x.channels)


def launch_materialize(
    x: Tensor,
    affine: Tensor | None,
    activation: Activation,
    residual: Tensor | None = None,
    final_activation: Activation = None,
) -> Tensor:
    if affine is None and residual is None and final_activation is None:
        return x
    y, (grid, options) = torch.empty_like(x), tiles.plan_elementwise(count_rows(x), x.shape[-1], x.device)
    _forward_kernel[grid](x, affine, residual, y, count_rows(x), x.shape[-1], activation, final_activation, **options)
    return y


def launch_materialize_backward(
    grad: Tensor,
    x: Tensor | None,
    affine: Tensor | None,
    activation: Activation,
    y: Tensor | None = None,
    final_activation: Activation = None,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The gradients of x, the affine and the residual. Only an affine needs `x`, and a final activation `y`."""
    if affine is None and final_activation is None:
        return grad, None, grad
    row_count, channels = count_rows(grad), grad.shape[-1]
    grid, options = tiles.plan_elementwise(row_count, channels, grad.device)
    grad_residual = torch.empty_like(grad) if final_activation else grad
    grad_x = grad_residual if affine is None else torch.empty_like(grad)
    partials = allocate_float32(grad, grid[1], 2, channels)
    _backward_kernel[grid](
        grad, y, x, affine, grad_x, grad_residual, partials, row_count, channels, activation, final_activation,
        **options,
    )  # fmt: skip
    return grad_x, None if affine is None else reduce_partial_sums(partials).view(2, -1), grad_residual


class _Materialize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        affine: Tensor | None,
        residual: Tensor | None,
        activation: Activation,
        final_activation: Activation,
    ) -> Tensor:
        y = launch_materialize(x, affine, activation, residual, final_activation)
        ctx.save_for_backward(None if affine is None else x, affine, y if final_activation else None)
        ctx.activation, ctx.final_activation = activation, final_activation
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, affine, y = ctx.saved_tensors
        grad_x, grad_affine, grad_residual = launch_materialize_backward(
            grad.contiguous(), x, affine, ctx.activation, y, ctx.final_activation
        )
        return grad_x, grad_affine, grad_residual if ctx.needs_input_grad[2] else None, None, None


@define_kernel("row_count")
def _forward_kernel(
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    y_ptr: tl.tensor,
    row_count: tl.tensor,
    C: tl.constexpr,
    ACTIVATION: tl.constexpr,
    FINAL_ACTIVATION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    scale, shift = load_affine(affine_ptr, channels, C)
    for start in range(tl.program_id(1) * BLOCK_M, row_count, tl.num_programs(1) * BLOCK_M):
        rows = (start + tl.arange(0, BLOCK_M))[:, None]
        offsets, mask = rows.to(tl.int64) * C + channels[None, :], (rows < row_count) & (channels < C)[None, :]
        y = activate(load_float(x_ptr + offsets, mask) * scale + shift, ACTIVATION)
        if residual_ptr is not None:
            y += load_float(residual_ptr + offsets, mask)
        tl.store(y_ptr + offsets, activate(y, FINAL_ACTIVATION), mask)


@define_kernel("row_count")
def _backward_kernel(
    grad_ptr: tl.tensor,
    y_ptr: tl.tensor,
    x_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    grad_residual_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    row_count: tl.tensor,
    C: tl.constexpr,
    ACTIVATION: tl.constexpr,
    FINAL_ACTIVATION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    affine = load_affine(affine_ptr, channels, C)
    grad_affine = (tl.zeros((BLOCK_M, BLOCK_C), tl.float32), tl.zeros((BLOCK_M, BLOCK_C), tl.float32))
    for start in range(tl.program_id(1) * BLOCK_M, row_count, tl.num_programs(1) * BLOCK_M):
        rows = (start + tl.arange(0, BLOCK_M))[:, None]
        offsets, mask = rows.to(tl.int64) * C + channels[None, :], (rows < row_count) & (channels < C)[None, :]
        grad = load_float(grad_ptr + offsets, mask)
        if FINAL_ACTIVATION is not None:
            grad = backpropagate_activation(grad, load_float(y_ptr + offsets, mask), FINAL_ACTIVATION)
        if affine_ptr is not None:
            _, grad_affine = store_input_gradient(
                x_ptr, grad_x_ptr, offsets, mask, grad, affine, grad_affine, True, ACTIVATION
            )
        if FINAL_ACTIVATION is not None:
            tl.store(grad_residual_ptr + offsets, grad, mask)
    store_column_sums(partials_ptr + tl.program_id(1) * 2 * C, grad_affine, channels, C)
