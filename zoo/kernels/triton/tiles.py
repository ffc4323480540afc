"""Tile sizes and grids. They depend only on the shapes and the GPU model, so the order of every sum is reproducible."""

from functools import cache
from typing import NamedTuple

import torch
from triton import cdiv, next_power_of_2

MAX_STEM_CHANNELS = 128
"""The stem has no cuBLAS form, so the backward kernel must cover its outputs."""
_STEM_INPUTS = 32


class GpuLimits(NamedTuple):
    multiprocessor_count: int
    shared_memory_bytes: int
    """The most that one program may use."""
    has_fast_dot: bool
    """Triton uses tensor cores only from compute capability 8.0."""


class Launch(NamedTuple):
    grid: tuple[int, int]
    """Channel blocks, and programs that share the rows of each."""
    options: dict[str, int]


@cache
def get_gpu_limits(device: torch.device) -> GpuLimits:
    if device.type != "cuda":  # Triton's interpreter runs programs one by one.
        return GpuLimits(1, 2**20, True)
    properties = torch.cuda.get_device_properties(device)
    return GpuLimits(properties.multi_processor_count, properties.shared_memory_per_block_optin, properties.major >= 8)


def plan_pointwise_forward(row_count: int, inputs: int, outputs: int, device: torch.device) -> Launch | None:
    """None for a layer that cuBLAS computes."""
    if inputs > (256 if get_gpu_limits(device).has_fast_dot else _STEM_INPUTS):
        return None
    block_m, block_k, block_n = 64, _round_to_dot_size(inputs), _round_to_dot_size(min(outputs, 64))
    stages = _count_stages(2 * block_n * block_k + 2 * block_m * (block_k + block_n), 2 * block_m * block_k, device)
    options = {"BLOCK_M": block_m, "BLOCK_K": block_k, "BLOCK_N": block_n, "STAGES": stages, "num_warps": 4}
    return Launch(
        plan_grid(cdiv(outputs, block_n), cdiv(row_count, block_m), 6 if block_n <= 32 else 3, device), options
    )


def plan_pointwise_backward(row_count: int, inputs: int, outputs: int, device: torch.device) -> Launch | None:
    """None for a layer that cuBLAS computes."""
    if outputs > MAX_STEM_CHANNELS or (inputs > _STEM_INPUTS and not get_gpu_limits(device).has_fast_dot):
        return None
    block_m, block_k, block_n = 64, _round_to_dot_size(min(inputs, 64)), _round_to_dot_size(outputs)
    warps = 8 if block_n * block_k > 4096 else 4
    stage_bytes = 2 * block_m * (2 * block_n + block_k)
    stages = _count_stages(2 * block_n * block_k + stage_bytes, stage_bytes, device)
    options = {"BLOCK_M": block_m, "BLOCK_K": block_k, "BLOCK_N": block_n, "STAGES": stages, "num_warps": warps}
    occupancy = (2 if warps == 4 else 1) * (2 if block_k <= 32 and block_n <= 64 else 1)
    return Launch(plan_grid(cdiv(inputs, block_k), cdiv(row_count, block_m), occupancy, device), options)


def plan_depthwise_forward(column_count: int, channels: int, stride: int, device: torch.device) -> Launch:
    return _plan_depthwise(column_count, channels, 4, 5, device)


def plan_depthwise_backward(column_count: int, channels: int, stride: int, device: torch.device) -> Launch:
    return _plan_depthwise(column_count, channels, 4, 3, device)


def plan_elementwise(row_count: int, channels: int, device: torch.device) -> Launch:
    block_c = min(next_power_of_2(channels), 64)
    block_m = 2048 // block_c
    grid = plan_grid(cdiv(channels, block_c), cdiv(row_count, block_m), 4, device)
    return Launch(grid, {"BLOCK_M": block_m, "BLOCK_C": block_c})


def plan_grid(channel_blocks: int, row_blocks: int, occupancy: int, device: torch.device) -> tuple[int, int]:
    """At most `occupancy` programs per multiprocessor, each with an equal number of row blocks."""
    limit = max(1, get_gpu_limits(device).multiprocessor_count * occupancy // channel_blocks)
    return channel_blocks, cdiv(row_blocks, cdiv(row_blocks, limit))


def _plan_depthwise(
    column_count: int, channels: int, thread_elements: int, occupancy: int, device: torch.device
) -> Launch:
    block_c = min(next_power_of_2(channels), 64)
    block_m = 128 * thread_elements // block_c
    options = {"BLOCK_M": block_m, "BLOCK_C": block_c, "STAGES": 3, "num_warps": 4}
    return Launch(plan_grid(cdiv(channels, block_c), cdiv(column_count, block_m), occupancy, device), options)


def _round_to_dot_size(count: int) -> int:
    return max(16, next_power_of_2(count))


def _count_stages(fixed_bytes: int, stage_bytes: int, device: torch.device) -> int:
    """The depth of the software pipeline that fits in shared memory."""
    return max(1, min(3, (get_gpu_limits(device).shared_memory_bytes - fixed_bytes) // stage_bytes))
