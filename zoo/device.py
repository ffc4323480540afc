"""The device that a network runs on, and the fastest precision and memory format for it."""

import ctypes
import logging
import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import psutil
import torch

from zoo.cgroup import read_cpu_quota, read_memory_headroom
from zoo.errors import ZooError

logger = logging.getLogger(__name__)

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class DeviceContext:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "DeviceContext":
        resolved_device = resolve_device(device)
        return cls(resolved_device, get_fastest_precision(resolved_device) if precision == "auto" else precision)

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def move_model[Model: torch.nn.Module](self, model: Model) -> Model:
        return model.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        is_mixed_precision = self.precision != "fp32"
        return torch.autocast(self.device.type, self.dtype if is_mixed_precision else None, enabled=is_mixed_precision)

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}"


def resolve_device(name: str) -> torch.device:
    device_counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        for gpu_index in range(device_counts["cuda"]):
            if not (reason := _describe_missing_kernels(gpu_index)):
                return torch.device("cuda", gpu_index) if gpu_index else torch.device("cuda")
            _warn_once(f"Skipping a GPU: {reason}")
        return torch.device("mps" if device_counts["mps"] else "cpu")
    device_type, _, index = name.partition(":")
    if device_type not in device_counts or not (index or "0").isdecimal():
        raise ZooError(f"'{name}' is not a device. Use auto, cpu, mps, cuda or cuda:N.")
    if int(index or 0) >= device_counts[device_type]:
        raise ZooError(f"The device '{name}' is not available on this machine. Use auto or cpu.")
    if device_type == "cuda" and (reason := _describe_missing_kernels(int(index) if index else None)):
        raise ZooError(reason)
    return torch.device(device_type, int(index)) if index else torch.device(device_type)


def _describe_missing_kernels(index: int | None) -> str | None:
    """None if this torch build can run on the GPU `index`, or on the current one if that is None."""
    major, minor = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures := torch.cuda.get_arch_list()))
    # A binary runs on later minor versions of its architecture, and PTX on all later ones. ROCm lists neither.
    if not targets or any(
        (int(target_major), int(target_minor)) <= (major, minor) and (kind == "compute" or int(target_major) == major)
        for kind, target_major, target_minor in targets
    ):
        return None
    return (
        f"{'cuda' if index is None else f'cuda:{index}'} has compute capability {major}.{minor}, and this torch build "
        f"has kernels only for {', '.join(architectures)}. Install a build for this GPU, or use another device."
    )


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def get_fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported() also returns True where bf16 is only emulated.
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16"
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return "bf16"
    return "fp32"


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy asynchronously on CUDA. MPS could read the source after it has been freed, so there the copy blocks."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def copy_on_side_stream(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy while a GPU still runs the previous step. It returns when the source has been read."""
    if device.type != "cuda":
        return tensor.to(device)
    compute_stream = torch.cuda.current_stream(device)
    with torch.cuda.stream(_get_copy_stream(device)):
        copied = tensor.to(device)
    copied.record_stream(compute_stream)
    return copied


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    """The allocator keeps a pool per stream, so all copies share one. Its priority keeps it apart from the graphs'."""
    return torch.cuda.Stream(device, priority=-1)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@contextmanager
def use_exact_float32() -> Iterator[None]:
    """Disable TF32 and bfloat16 rounding, and cuDNN's timing-based algorithm selection, so that a score is exact."""
    backends: Any = torch.backends
    with use_deterministic_cudnn(), ExitStack() as stack:
        for operation in (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul):
            if operation.fp32_precision not in ("ieee", "none"):
                stack.callback(_restore_fp32_precision, operation, operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


def _restore_fp32_precision(operation: Any, precision: str) -> None:
    """The getter also returns an inherited value, which must keep following `torch.backends.fp32_precision`."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


def use_deterministic_cudnn() -> AbstractContextManager[None]:
    """Exclude cuDNN's algorithms with atomics, and its selection by timing, within a `with` block."""
    return _override_attributes(torch.backends.cudnn, benchmark=False, deterministic=True)


@contextmanager
def _override_attributes(target: object, **values: object) -> Iterator[None]:
    """`cudnn.flags` would read the legacy TF32 flag, which raises once the caller has set `fp32_precision`."""
    previous_values = {name: getattr(target, name) for name in values}
    try:
        for name, value in values.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in previous_values.items():
            setattr(target, name, value)


def count_usable_cores() -> int:
    """The cores in the affinity mask, up to a container's CPU quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(core_count, read_cpu_quota()))


def get_available_memory() -> int:
    """In bytes, up to a container's limit."""
    return int(min(psutil.virtual_memory().available, read_memory_headroom()))


@contextmanager
def use_thread_count(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def tune_process() -> None:
    """Apply process-wide performance settings that are not undone. The CLI calls this; the library never does."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > read_cpu_quota():
        torch.set_num_threads(min(torch.get_num_threads(), count_usable_cores()))  # torch ignores a CPU quota.
    if platform.libc_ver()[0] == "glibc":
        # glibc returns large freed blocks to the kernel, so every step would page-fault on its tensors again.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
