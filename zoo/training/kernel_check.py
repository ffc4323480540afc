"""The start-up comparison of the fused kernels with the unfused ones. It works on copies of the model."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from zoo.device import DeviceContext, synchronize
from zoo.kernels import run_with_kernels
from zoo.training.cuda_graph import WARMUP_CALL_COUNT, CudaGraphRunner

# The float32 reference needs twice a step's memory per image.
_MAX_COMPARED_IMAGES = 32
# Keeps fp16 gradients from underflowing.
_LOSS_SCALE = 64
# Errors are distances from float32. With bf16, rounding alone can change a deep network's gradients by 40%, but in a
# nearly orthogonal direction, so the component along the reference has a tighter bound than the whole error.
_MODEL_ERROR_FACTOR, _LAYER_ERROR_FACTOR, _PARALLEL_ERROR_FACTOR = 1.5, 3, 1.25
_ERROR_FLOOR = 0.01
_TIMED_CALL_COUNT = 5

type Results = dict[str, dict[str, Tensor]]
"""Flat float32 values, by kind and then by layer."""


class KernelCheckResult(BaseModel, frozen=True):
    fused: bool
    reason: str
    is_reproducible: bool = True
    """False after an error, whose cause, such as a missing compiler or a full GPU, may be gone in the next run."""


def check_fused_kernels(
    model: nn.Module, images: Tensor, labels: Tensor, context: DeviceContext, min_speedup: float
) -> KernelCheckResult:
    """`images` is one normalized micro-batch."""
    try:
        with torch.random.fork_rng([context.device] if context.device.type == "cuda" else []):
            count = min(_MAX_COMPARED_IMAGES, max(2, len(images) // 2))
            if mismatch := find_mismatch(model, images[:count], labels[:count], context):
                return KernelCheckResult(fused=False, reason=f"the fused kernels give {mismatch}")
            fused, unfused = (_measure_seconds(model, images, labels, context, fused) for fused in (True, False))
    except Exception as error:  # Triton's compiler, its C launcher and the driver have no common error type.
        return KernelCheckResult(
            fused=False, reason=f"the fused kernels failed with {error!r:.300}", is_reproducible=False
        )
    reason = f"a forward and backward pass takes {1000 * fused:.1f} ms fused and {1000 * unfused:.1f} ms unfused"
    return KernelCheckResult(
        fused=min_speedup * fused < unfused, reason=reason, is_reproducible=math.isfinite(fused + unfused)
    )


def find_mismatch(model: nn.Module, images: Tensor, labels: Tensor, context: DeviceContext) -> str | None:
    expected = _compute_results(model, images.float(), labels, DeviceContext(context.device, "fp32"), fused=False)
    unfused, fused = (_compute_results(model, images, labels, context, fused) for fused in (False, True))
    for kind, references in expected.items():
        for location, error, tolerance in _iterate_errors(references, unfused[kind], fused[kind]) if references else ():
            if not error <= tolerance:
                return f"wrong {kind} in {location}, with an error of {error:.2g} and a tolerance of {tolerance:.2g}"
    return None


def _iterate_errors(
    references: dict[str, Tensor], unfused: dict[str, Tensor], fused: dict[str, Tensor]
) -> Iterator[tuple[str, float, float]]:
    """Yield a location, the fused path's error there, and a tolerance derived from the unfused path's errors."""
    norms = {layer: float(reference.norm()) for layer, reference in references.items()}
    unfused_errors, fused_errors = (
        {layer: float(results[layer].dist(reference)) for layer, reference in references.items()}
        for results in (unfused, fused)
    )
    total_norm, total_unfused_error = math.hypot(*norms.values()), math.hypot(*unfused_errors.values())
    typical_norm = median(norms.values())
    for layer, reference in references.items():
        # A small layer's rounding error is noisy, and its true gradient may be near zero.
        noise = max(unfused_errors[layer], total_unfused_error / (total_norm or 1) * norms[layer])
        floor = _ERROR_FLOOR * max(norms[layer], typical_norm)
        yield layer, fused_errors[layer], _LAYER_ERROR_FACTOR * noise + floor
        parallel_error = abs(float(((fused[layer] - reference) * reference).sum())) / (norms[layer] or 1)
        yield layer, parallel_error, _PARALLEL_ERROR_FACTOR * noise + floor
    total_tolerance = _MODEL_ERROR_FACTOR * total_unfused_error + _ERROR_FLOOR * total_norm
    yield "the whole model", math.hypot(*fused_errors.values()), total_tolerance


def _compute_results(model: nn.Module, images: Tensor, labels: Tensor, context: DeviceContext, fused: bool) -> Results:
    model = copy.deepcopy(model)
    logits, loss, gradients = _run_passes(model, images, labels, context, fused)
    statistics = {name: buffer for name, buffer in model.named_buffers() if buffer.is_floating_point()}
    outputs = {"the output": torch.cat((logits.flatten(), loss.flatten()))}
    return {
        "statistics": _group_by_layer(statistics),
        "logits or loss": outputs,
        "gradients": _group_by_layer(gradients),
    }


def _run_passes(
    model: nn.Module, images: Tensor, labels: Tensor, context: DeviceContext, fused: bool
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    with context.autocast():
        logits = run_with_kernels(model, images, fused).float()
    loss = F.cross_entropy(logits, labels)
    gradients = torch.autograd.grad(_LOSS_SCALE * loss, list(parameters.values()))
    return logits.detach(), loss.detach(), dict(zip(parameters, gradients, strict=True))


def _group_by_layer(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A BatchNorm's bias alone may have a true gradient of zero, which has no relative error."""
    layers = defaultdict(list)
    for name, tensor in tensors.items():
        layers[name.rpartition(".")[0]].append(tensor.flatten().float())
    return {layer: torch.cat(parts) for layer, parts in layers.items()}


def _measure_seconds(model: nn.Module, images: Tensor, labels: Tensor, context: DeviceContext, fused: bool) -> float:
    """Infinite if the batch does not fit in memory."""
    model, runner, durations = copy.deepcopy(model), CudaGraphRunner(context.device), []
    try:
        for _ in range(WARMUP_CALL_COUNT + 1 + _TIMED_CALL_COUNT):
            start_time = time.perf_counter()
            runner(_run_passes, model, images, labels, context, fused)
            synchronize(context.device)
            durations.append(time.perf_counter() - start_time)
    except torch.OutOfMemoryError:
        return math.inf
    finally:
        del runner
        torch.cuda.empty_cache()
    return median(durations[-_TIMED_CALL_COUNT:])
