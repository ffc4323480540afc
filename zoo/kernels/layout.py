"""Tests and views of a tensor's memory layout."""

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    """Whether a pixel's channels are adjacent. Also true of a slice of a channels-last tensor."""
    return x.stride(1) == 1


def flatten_pixels(x: Tensor) -> Tensor:
    """(N, C, H, W) as (N·H·W, C), which is a view of channels-last data."""
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def uses_cpu_kernels(x: Tensor) -> bool:
    """Whether torch's eager channels-last CPU kernels, whose slow cases `zoo.kernels.cpu` avoids, would run on `x`."""
    return (
        x.is_cpu
        and x.dim() == 4
        and not torch.compiler.is_compiling()
        and x.is_contiguous(memory_format=torch.channels_last)
    )
