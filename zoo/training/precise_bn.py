"""Precise BatchNorm: statistics recomputed for the current weights, and averaged over processes."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from zoo.device import DeviceContext
from zoo.distributed import DistributedContext


@torch.no_grad()
def reestimate_batch_norm(model: nn.Module, batches: Iterable[Tensor], device_context: DeviceContext) -> int:
    """Replace the running statistics with those of `batches`, and return the number of batches.

    Running statistics lag behind the weights, and come from smaller, augmented images. torch's `update_bn` would
    also reset the frozen layers.
    """
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.training:
            layer.reset_running_stats()
            layer.momentum = None
    with device_context.autocast():
        return sum(1 for _ in map(model, batches))


def average_batch_norm_statistics(model: nn.Module, weight: int, distributed: DistributedContext) -> None:
    """Set the running statistics to their mean over all processes, in which this process has `weight`."""
    buffers = [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    if distributed.world_size == 1 or not buffers:
        return
    values = torch.cat([*buffers, buffers[0].new_ones(1)]).cpu().double()
    totals = distributed.all_reduce_sum(values * weight)
    means = (totals[:-1] / totals[-1]).split([len(buffer) for buffer in buffers])
    for buffer, mean in zip(buffers, means, strict=True):
        buffer.copy_(mean)
