"""How much of the device's memory images may occupy."""

from functools import cached_property

import torch

from zoo.device import get_available_memory
from zoo.models.counts import count_activations
from zoo.training.step import TrainStep

# The activations that autograd saves, their gradients and the allocator's overhead, per layer output.
_ACTIVATION_FACTOR = 3
# Augmentation holds about six float32 copies of the batch at once.
_AUGMENTATION_BYTES_PER_PIXEL = 6 * 3 * 4
_MAX_FREE_MEMORY_FRACTION = 0.8


class DeviceMemoryBudget:
    """The free memory, less a generous estimate of what `train_step` needs on its unfused path."""

    def __init__(self, train_step: TrainStep) -> None:
        self._train_step = train_step
        self._reserved_bytes = 0

    def try_reserve(self, byte_count: int) -> bool:
        fits = self._reserved_bytes + byte_count <= self._capacity_bytes
        self._reserved_bytes += byte_count if fits else 0
        return fits

    @cached_property
    def _capacity_bytes(self) -> float:
        step, device = self._train_step, self._train_step.device_context.device
        activation_count = step.micro_batch_size * count_activations(step.model, step.schedule.final_image_size)
        if step.teacher:
            activation_count += step.shard_size * count_activations(step.teacher.model, step.teacher.image_size)
        step_bytes = _ACTIVATION_FACTOR * step.device_context.dtype.itemsize * activation_count
        step_bytes += _AUGMENTATION_BYTES_PER_PIXEL * step.shard_size * step.max_input_size**2
        is_cuda = device.type == "cuda"
        free_bytes = torch.cuda.mem_get_info(device)[0] if is_cuda else get_available_memory()
        return _MAX_FREE_MEMORY_FRACTION * free_bytes - step_bytes
