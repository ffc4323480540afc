"""Whether a run uses the fused kernels. By default they must first prove correct and faster on its GPU."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict

from zoo import kernels
from zoo.data.loader import Batch
from zoo.device import DeviceContext
from zoo.distributed import DistributedContext
from zoo.errors import ZooError
from zoo.filesystem import get_cache_directory, write_file_atomically
from zoo.training.compilation import select_sizes_to_compile
from zoo.training.kernel_check import KernelCheckResult, check_fused_kernels
from zoo.training.schedule import Schedule
from zoo.training.step import TrainStep
from zoo.weights import ModelMetadata

logger = logging.getLogger(__name__)

# A run must save more time than compiling and checking the kernels takes.
MIN_SECONDS_SAVED = 45
_SECONDS_SAVED_PER_STEP = 1e-3
_SECONDS_SAVED_PER_PIXEL = 1e-9
# The check times the unfused path uncompiled. This is what torch.compile gains for ShuffleNet v2 on an H100.
_COMPILED_SPEEDUP = 1.5


class KernelChoice(BaseModel):
    """Stored in the run state, because the two paths round differently."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    fused: bool
    key: str
    """Identifies the hardware, software and shapes for which the choice was made."""


def choose_kernels(
    train_step: TrainStep,
    metadata: ModelMetadata,
    load_batch: Callable[[], Batch],
    distributed: DistributedContext,
    previous_choice: KernelChoice | None = None,
) -> KernelChoice | None:
    """Return None if there is no automatic choice to make. All processes must call this, and they choose alike."""
    config, device_context = train_step.schedule.train, train_step.device_context
    is_supported = all(distributed.gather(_supports_fused_kernels(device_context)))
    if config.fused and not is_supported:
        raise ZooError(
            "train.fused=true requires Triton, a CUDA GPU of compute capability >= 7.5, and precision bf16 or fp16, "
            f"got {device_context}. Set train.fused=null."
        )
    if config.fused is not None or config.compile or not is_supported:
        return None

    would_compile = bool(select_sizes_to_compile(train_step.schedule, device_context))
    min_speedup = _COMPILED_SPEEDUP if would_compile else 1
    key = _compute_key(train_step, metadata)
    run_key = hashlib.sha256("".join(distributed.gather(key)).encode()).hexdigest()[:32]
    if previous_choice and previous_choice.key == run_key:
        return previous_choice
    if estimate_seconds_saved(train_step.schedule, train_step.batch_size // distributed.world_size) < MIN_SECONDS_SAVED:
        logger.info("Using the unfused kernels: the run is too short to amortize compiling the fused ones.")
        return KernelChoice(fused=False, key=run_key)

    path = get_cache_directory() / "kernels" / f"{key}-{min_speedup}.json"
    result = _read_check_result(path)
    if any(distributed.gather(result is None)):
        logger.info("Compiling the fused kernels, and comparing them with the unfused ones.")
        result = check_fused_kernels(
            train_step.model, *train_step.create_micro_batch(load_batch()), device_context, min_speedup
        )
        if result.is_reproducible:
            with suppress(OSError), write_file_atomically(path) as temporary_path:
                temporary_path.write_text(result.model_dump_json(), encoding="utf-8")
    assert result is not None
    result = min(distributed.gather(result), key=lambda other: other.fused)
    if result.fused:
        logger.info("Using the fused kernels: %s.", result.reason)
    else:
        logger.warning("Using the unfused kernels: %s.", result.reason)
    return KernelChoice(fused=result.fused, key=run_key)


def estimate_seconds_saved(schedule: Schedule, shard_size: int) -> float:
    """An estimate from ShuffleNet v2's memory traffic on an H100. Larger networks and slower GPUs save more."""
    pixel_count = shard_size * schedule.count_pixels(schedule.total_steps)
    return schedule.total_steps * _SECONDS_SAVED_PER_STEP + pixel_count * _SECONDS_SAVED_PER_PIXEL


def _supports_fused_kernels(device_context: DeviceContext) -> bool:
    device = device_context.device
    return kernels.supports_triton(device) and (device_context.precision != "fp32" or device.type != "cuda")


def _compute_key(train_step: TrainStep, metadata: ModelMetadata) -> str:
    device, precision = train_step.device_context.device, train_step.device_context.precision
    sources = sorted(Path(kernels.__file__).parent.rglob("*.py"))
    inputs = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "software": [torch.__version__, version("triton"), *(path.read_text(encoding="utf-8") for path in sources)],
        "model": [metadata.model, metadata.options, len(metadata.classes)],
        "trainable": [parameter.requires_grad for parameter in train_step.model.parameters()],
        "input": [precision, train_step.micro_batch_size, train_step.schedule.final_image_size],
    }
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def _read_check_result(path: Path) -> KernelCheckResult | None:
    try:
        return KernelCheckResult.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
