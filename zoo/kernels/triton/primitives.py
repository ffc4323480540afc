"""The decorator and the device functions that the kernels share."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


def define_kernel(*variable_sizes: str) -> Callable[[Callable[..., None]], Any]:
    """`triton.jit` for an entry point. The arguments named in `variable_sizes` never cause recompilation."""
    # Triton's default for fused multiply-adds depends on its version.
    enable_fusion = triton.heuristics({"enable_fp_fusion": lambda _: True})
    return lambda function: enable_fusion(triton.jit(function, do_not_specialize=variable_sizes))


@triton.jit
def activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """NaN propagates, so that a diverged run has a NaN loss."""
    if ACTIVATION is not None:
        x = tl.maximum(x, 0.0, tl.PropagateNan.ALL)
    if ACTIVATION == "relu6":
        x = tl.minimum(x, 6.0, tl.PropagateNan.ALL)
    return x


@triton.jit
def backpropagate_activation(grad: tl.tensor, activated: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        grad = tl.where(activated > 0, grad, 0.0)
    if ACTIVATION == "relu6":
        grad = tl.where((activated > 0) & (activated < 6), grad, 0.0)
    return grad


@triton.jit
def load_float(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def load_affine(affine_ptr: tl.tensor, channels: tl.tensor, C: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    if affine_ptr is None:
        scale = tl.full(channels.shape, 1.0, tl.float32)
        shift = tl.zeros(channels.shape, tl.float32)
    else:
        scale = tl.load(affine_ptr + channels, channels < C, 0.0)
        shift = tl.load(affine_ptr + C + channels, channels < C, 0.0)
    return scale[None, :], shift[None, :]


@triton.jit
def apply_affine(x: tl.tensor, mask: tl.tensor, affine: tl.tuple, ACTIVATION: tl.constexpr) -> tl.tensor:
    """Zero outside `mask`, because a convolution pads after the activation."""
    return tl.where(mask, activate(x * affine[0] + affine[1], ACTIVATION), 0.0)


@triton.jit
def load_output_gradient(
    grad_ptr: tl.tensor, y_ptr: tl.tensor, offsets: tl.tensor, mask: tl.tensor, correction: tl.tuple
) -> tl.tensor:
    """The gradient of y. With `y_ptr`, it includes the terms through BatchNorm's statistics."""
    grad = load_float(grad_ptr + offsets, mask)
    if y_ptr is not None:
        grad = tl.where(mask, grad + load_float(y_ptr + offsets, mask) * correction[0] + correction[1], 0.0)
    return grad


@triton.jit
def store_input_gradient(
    x_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    grad: tl.tensor,
    affine: tl.tuple,
    grad_affine: tl.tuple,
    HAS_AFFINE: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> tuple[tl.tensor, tl.tuple]:
    """Backpropagate `grad` to a deferred input. Returns the input's value and the accumulated `grad_affine`."""
    x = load_float(x_ptr + offsets, mask)
    value = x
    if HAS_AFFINE:
        value = apply_affine(x, mask, affine, ACTIVATION)
        grad = tl.where(mask, grad, 0.0) if ACTIVATION is None else backpropagate_activation(grad, value, ACTIVATION)
        grad_affine = (grad_affine[0] + grad * x, grad_affine[1] + grad)
        grad *= affine[0]
    tl.store(grad_x_ptr + offsets, grad, mask)
    return value, grad_affine


@triton.jit
def store_column_sums(pointer: tl.tensor, tiles: tl.tuple, channels: tl.tensor, C: tl.constexpr) -> None:
    """Each tile's sums become one row of C values."""
    for index in tl.static_range(len(tiles)):
        tl.store(pointer + index * C + channels, tl.sum(tiles[index], 0), channels < C)


@triton.jit
def store_moments(
    moments_ptr: tl.tensor, sums: tl.tensor, squares: tl.tensor, channels: tl.tensor, C: tl.constexpr
) -> None:
    if moments_ptr is not None:
        store_column_sums(moments_ptr + tl.program_id(1) * 2 * C, (0.5 * squares, sums), channels, C)
