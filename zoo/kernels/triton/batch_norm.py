"""BatchNorm as a function from a convolution's moments to the affine that its consumer applies."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from zoo.blocks import channel_shuffle
from zoo.kernels.triton import tiles
from zoo.kernels.triton.deferred import count_rows
from zoo.kernels.triton.partial_sums import allocate_float32
from zoo.kernels.triton.primitives import define_kernel, load_float, store_moments


def compute_affine(norm: nn.BatchNorm2d, moments: Tensor | None, row_count: int, shuffle_groups: int) -> Tensor:
    """`moments` is None in evaluation mode. It and the result have their channels shuffled by `shuffle_groups`."""
    if moments is not None:
        return _BatchNormAffine.apply(moments, norm.weight, norm.bias, norm, row_count, shuffle_groups)
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight.float() * (norm.running_var.float() + norm.eps).rsqrt()
    affine = channel_shuffle(torch.stack((scale, norm.bias - norm.running_mean * scale)), shuffle_groups)
    return F.pad(affine, (0, -norm.num_features % 8))


def compute_moments(y: Tensor) -> Tensor:
    """For an output that no fused kernel produced."""
    grid, options = tiles.plan_elementwise(count_rows(y), y.shape[-1], y.device)
    moments = allocate_float32(y, grid[1], 2, y.shape[-1])
    _moments_kernel[grid](y, moments, count_rows(y), y.shape[-1], **options)
    return moments


class _BatchNormAffine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, moments: Tensor, gamma: Tensor, beta: Tensor, norm: nn.BatchNorm2d, row_count: int, groups: int
    ) -> Tensor:
        partial_count, _, channels = ctx.moments_shape = moments.shape
        affine, statistics = allocate_float32(moments, 2, channels), allocate_float32(moments, 2, channels)
        buffers = norm.running_mean, norm.running_var, norm.num_batches_tracked
        ctx.sizes = row_count, len(gamma), groups
        _forward_kernel[(channels // 8,)](
            moments, gamma, beta, *buffers, affine, statistics, partial_count, *ctx.sizes, norm.momentum, norm.eps,
            BLOCK_P=512, num_warps=8,
        )  # fmt: skip
        ctx.save_for_backward(gamma, statistics)
        return affine

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_affine: Tensor) -> tuple[Tensor | None, ...]:
        gamma, statistics = ctx.saved_tensors
        correction, grad_gamma, grad_beta = map(torch.empty_like, (statistics, gamma, gamma))
        _backward_kernel[(statistics.shape[1] // 8,)](
            grad_affine.contiguous(), gamma, statistics, correction, grad_gamma, grad_beta, *ctx.sizes, num_warps=1
        )
        return correction.expand(ctx.moments_shape), grad_gamma, grad_beta, None, None, None


@triton.jit
def _locate_channels(channel_count: tl.tensor, groups: tl.tensor) -> tuple[tl.tensor, ...]:
    """The padded channel count; this program's channels; their parameters' indices; and which are not padding."""
    channels = tl.program_id(0) * 8 + tl.arange(0, 8)
    indices = channels % groups * (channel_count // groups) + channels // groups
    return tl.num_programs(0) * 8, channels, indices, channels < channel_count


@define_kernel("partial_count", "row_count", "channel_count", "groups")
def _forward_kernel(
    moments_ptr: tl.tensor,
    gamma_ptr: tl.tensor,
    beta_ptr: tl.tensor,
    running_mean_ptr: tl.tensor,
    running_var_ptr: tl.tensor,
    batch_count_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    partial_count: tl.tensor,
    row_count: tl.tensor,
    channel_count: tl.tensor,
    groups: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
    BLOCK_P: tl.constexpr,
) -> None:
    stride, channels, indices, mask = _locate_channels(channel_count, groups)
    gamma, beta = load_float(gamma_ptr + indices, mask), load_float(beta_ptr + indices, mask)
    old_mean, old_var = load_float(running_mean_ptr + indices, mask), load_float(running_var_ptr + indices, mask)
    sums, half_squares = tl.zeros((BLOCK_P, 8), tl.float32), tl.zeros((BLOCK_P, 8), tl.float32)
    for start in range(0, partial_count, BLOCK_P):
        rows = (start + tl.arange(0, BLOCK_P))[:, None]
        pointer = moments_ptr + rows * 2 * stride + channels[None, :]
        half_squares += tl.load(pointer, rows < partial_count, 0.0)
        sums += tl.load(pointer + stride, rows < partial_count, 0.0)
    mean = tl.sum(sums, 0) / row_count
    variance = tl.maximum(2 * tl.sum(half_squares, 0) / row_count - mean * mean, 0.0, tl.PropagateNan.ALL)
    inverse_std = 1.0 / tl.sqrt(variance + eps)
    tl.store(affine_ptr + channels, gamma * inverse_std)
    tl.store(affine_ptr + stride + channels, beta - mean * gamma * inverse_std)
    tl.store(statistics_ptr + channels, mean)
    tl.store(statistics_ptr + stride + channels, inverse_std)
    # Several threads hold each old value, and all must have loaded it before one overwrites it.
    tl.debug_barrier()
    tl.store(running_mean_ptr + indices, old_mean + momentum * (mean - old_mean), mask)
    tl.store(running_var_ptr + indices, old_var + momentum * (variance * row_count / (row_count - 1) - old_var), mask)
    if tl.program_id(0) == 0:
        tl.store(batch_count_ptr, tl.load(batch_count_ptr) + 1)


@define_kernel("row_count", "channel_count", "groups")
def _backward_kernel(
    grad_affine_ptr: tl.tensor,
    gamma_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    correction_ptr: tl.tensor,
    grad_gamma_ptr: tl.tensor,
    grad_beta_ptr: tl.tensor,
    row_count: tl.tensor,
    channel_count: tl.tensor,
    groups: tl.tensor,
) -> None:
    stride, channels, indices, mask = _locate_channels(channel_count, groups)
    grad_scale = load_float(grad_affine_ptr + channels, mask)
    grad_shift = load_float(grad_affine_ptr + stride + channels, mask)
    mean, inverse_std = tl.load(statistics_ptr + channels), tl.load(statistics_ptr + stride + channels)
    scale = load_float(gamma_ptr + indices, mask) * inverse_std
    grad_gamma = inverse_std * (grad_scale - mean * grad_shift)
    slope = -scale * inverse_std * grad_gamma / row_count
    tl.store(correction_ptr + channels, slope)
    tl.store(correction_ptr + stride + channels, -scale * grad_shift / row_count - slope * mean)
    tl.store(grad_gamma_ptr + indices, grad_gamma, mask)
    tl.store(grad_beta_ptr + indices, grad_shift, mask)


@define_kernel("row_count")
def _moments_kernel(
    y_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    row_count: tl.tensor,
    C: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    sums, squares = tl.zeros((BLOCK_M, BLOCK_C), tl.float32), tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    for start in tl.range(tl.program_id(1) * BLOCK_M, row_count, tl.num_programs(1) * BLOCK_M, num_stages=3):
        rows = (start + tl.arange(0, BLOCK_M))[:, None]
        y = load_float(y_ptr + rows * C + channels[None, :], (rows < row_count) & (channels < C)[None, :])
        sums += y
        squares += y * y
    store_moments(moments_ptr, sums, squares, channels, C)
