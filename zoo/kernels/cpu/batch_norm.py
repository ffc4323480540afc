"""BatchNorm and its activation as one training operator.

torch's channels-last CPU kernels sum a row of C channels at a time, and are up to ten times slower
when C is not a multiple of the vector width, as with ShuffleNet's 24, 58 and 116. Viewing several
pixels as one row makes every row a whole number of vectors, at no cost in copies.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from zoo.blocks.conv import Activation, apply_activation
from zoo.kernels.layout import flatten_pixels

_ACTIVATION_MAXIMA = {"relu": math.inf, "relu6": 6.0}
_VECTOR_WIDTH = 32
aten = torch.ops.aten


def _view_wide_rows(x: Tensor) -> tuple[Tensor, int]:
    """`x` as rows of several pixels each, and the number of pixels in a row."""
    rows = flatten_pixels(x)
    count, channels = rows.shape
    pixels = math.gcd(count, _VECTOR_WIDTH // math.gcd(channels, _VECTOR_WIDTH))
    return rows.view(-1, pixels * channels), pixels


def _compute_batch_statistics(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    rows, pixels = _view_wide_rows(x)
    # The running statistics go unused, but their type makes the kernel return float32 for bf16 input.
    unused = rows.new_zeros(rows.shape[1], dtype=dtype)
    means, variances = torch.batch_norm_update_stats(rows, unused, unused, 0.0)
    if pixels == 1:
        return means, variances
    means = means.view(pixels, -1)
    mean = means.mean(0)
    deviations = means - mean
    return mean, variances.view(pixels, -1).addcmul_(deviations, deviations).mean(0)


def _update_running_statistics(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, count: int) -> None:
    if norm.running_mean is None or norm.running_var is None or norm.num_batches_tracked is None:
        return
    norm.num_batches_tracked.add_(1)
    momentum = 1 / norm.num_batches_tracked.item() if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), momentum)


class BatchNormActivation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d, activation: Activation
    ) -> Tensor:
        mean, variance = _compute_batch_statistics(x, weight.dtype)
        _update_running_statistics(norm, mean, variance, x.numel() // x.shape[1])
        y = torch.native_batch_norm(x, weight, bias, mean, variance, False, 0.0, norm.eps)[0]
        apply_activation(y, activation, inplace=True)
        ctx.activation, ctx.eps = activation, norm.eps
        ctx.save_for_backward(x, y if activation else None, weight, mean, variance)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, y, weight, mean, variance = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        if ctx.activation:
            grad = aten.hardtanh_backward(grad, y, 0.0, _ACTIVATION_MAXIMA[ctx.activation])

        inverse_std = (variance + ctx.eps).rsqrt_()
        rows, pixels = _view_wide_rows(x)
        wide = torch.stack((weight, mean, inverse_std)).repeat(1, pixels)
        _, *sums = aten.native_batch_norm_backward(
            _view_wide_rows(grad)[0], rows, wide[0], None, None, wide[1], wide[2], True, ctx.eps, [False, True, True]
        )
        sums_per_channel = torch.stack(sums).view(2, pixels, -1).sum(1)

        # dx = scale · (grad − mean(grad) − x̂ · mean(grad · x̂)); the last two terms are a BatchNorm of x.
        scale = (weight * inverse_std).to(x.dtype)
        slope, offset = sums_per_channel * (-x.shape[1] / x.numel()) * scale
        grad_x = torch.native_batch_norm(x, slope, offset, mean, variance, False, 0.0, ctx.eps)[0]
        _view_wide_rows(grad_x)[0].addcmul_(_view_wide_rows(grad)[0], scale.expand(pixels, -1).flatten())
        return grad_x, sums_per_channel[0], sums_per_channel[1], None, None
