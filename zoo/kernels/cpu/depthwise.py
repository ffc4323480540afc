"""The bf16 depthwise 3×3 convolution."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from zoo.kernels.layout import uses_cpu_kernels


def convolve_depthwise(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    height, width = x.shape[-2:]
    min_side = 2 + stride
    if min(height, width) < min_side:
        # On smaller maps oneDNN's bf16 weight gradient is very slow, and at width 1 it reads out of bounds.
        padded = F.pad(x, (0, max(0, min_side - width), 0, max(0, min_side - height)))
        y = convolve_depthwise(padded, weight, stride)
        return y[..., : (height - 1) // stride + 1, : (width - 1) // stride + 1].clone()
    if stride == 2 and uses_cpu_kernels(x):
        return StridedDepthwise.apply(x, weight.to(x.dtype))
    return F.conv2d(x, weight, stride=stride, padding=1, groups=len(weight))


class StridedDepthwise(torch.autograd.Function):
    """A stride-2 depthwise convolution whose input gradient is a stride-1 convolution.

    oneDNN has no bf16 kernel for that gradient, and torch's fallback is about fifty times slower.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.conv2d(x, weight, stride=2, padding=1, groups=len(weight))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        _, grad_weight, _ = torch.ops.aten.convolution_backward(
            grad, x, weight, None, [2, 2], [1, 1], [1, 1], False, [0, 0], len(weight), [False, True, False]
        )
        dilated = torch.zeros_like(x)
        dilated[:, :, ::2, ::2] = grad
        return F.conv2d(dilated, weight.flip(2, 3), padding=1, groups=len(weight)), grad_weight
