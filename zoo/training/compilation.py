"""When and how the unfused path runs through torch.compile."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from zoo.device import DeviceContext
from zoo.training.schedule import Schedule

logger = logging.getLogger(__name__)

# On an H100, compiling takes a minute or more per image size, and saves about 3 ms per graph replay.
MIN_STEPS_TO_COMPILE = 20_000
# Reductions tuned by timing would round differently in a resumed run.
_COMPILER_OPTIONS: dict[str, Any] = {"deterministic": True}


def select_sizes_to_compile(schedule: Schedule, device_context: DeviceContext) -> set[int]:
    step_counts = schedule.count_steps_by_image_size(schedule.total_steps)
    if schedule.train.compile is not None:
        return set(step_counts) if schedule.train.compile else set()
    if device_context.device.type != "cuda":
        return set()
    return {size for size, count in step_counts.items() if count * schedule.train.accumulation >= MIN_STEPS_TO_COMPILE}


class CompiledForward:
    """Calls `model`, compiled for `image_sizes`. The model is not modified, so its tensor names get no prefix."""

    def __init__(self, model: nn.Module, image_sizes: set[int]) -> None:
        self._model, self._image_sizes = model, image_sizes
        self._compiled_size, self._compiled_forward = 0, model.forward

    def __call__(self, images: Tensor) -> Tensor:
        image_size = images.shape[-1]
        if image_size not in self._image_sizes:
            return self._model(images)
        if image_size == self._compiled_size:
            return self._compiled_forward(images)
        logger.info("Compiling for %d px.", image_size)
        torch.compiler.reset()  # Sizes only increase, so the previous size's graphs can be freed.
        try:
            self._compiled_size = image_size
            self._compiled_forward = torch.compile(self._model.forward, dynamic=False, options=_COMPILER_OPTIONS)
            return self._compiled_forward(images)
        except RuntimeError as error:  # An error that is not the compiler's is raised again by the eager call.
            logger.warning("Training without torch.compile, which failed: %s", str(error).splitlines()[0])
            self._image_sizes = set()
            return self._model(images)
