"""The learning rate and the image size as pure functions of the step, which counts from 0."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from zoo.config import OptimConfig, TrainConfig

_MAX_WARMUP_FRACTION = 0.25


@dataclass(frozen=True)
class Schedule:
    train: TrainConfig
    optim: OptimConfig
    final_image_size: int
    steps_per_epoch: int

    @property
    def total_steps(self) -> int:
        return self.train.epochs * self.steps_per_epoch

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the fraction of the peak learning rate that `step` uses."""
        warmup_steps = int(
            min(self.optim.warmup_epochs * self.steps_per_epoch, _MAX_WARMUP_FRACTION * self.total_steps)
        )
        if step < warmup_steps:
            return (step + 1) / (warmup_steps + 1)
        if self.optim.schedule == "step":
            return 0.1 ** sum(step >= epoch * self.steps_per_epoch for epoch in self.optim.milestones)
        progress = (step - warmup_steps) / (self.total_steps - warmup_steps)
        return 1 - progress if self.optim.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2

    def get_image_size(self, step: int) -> int:
        """Progressive resizing uses a few sizes for equal step counts, because kernels are tuned for every shape."""
        final_size = self.final_image_size
        increment = 32 if final_size >= 96 else 8
        increment_count = int(final_size * (1 - self.train.start_scale) / increment)
        increment_count = min(increment_count, max(0, final_size - self.train.smallest_size) // increment)
        resizing_steps = self.train.grow_until * (self.total_steps - 1)
        if step >= resizing_steps:
            return final_size
        return final_size - increment * (increment_count - int(increment_count * step / resizing_steps))

    def count_steps_by_image_size(self, step_count: int) -> dict[int, int]:
        """For the first `step_count` steps. The size never decreases, so a binary search finds each change."""
        counts, start = {}, 0
        while start < step_count:
            size = self.get_image_size(start)
            end = bisect_right(range(step_count), size, start, key=self.get_image_size)
            counts[size], start = end - start, end
        return counts

    def count_pixels(self, step_count: int) -> int:
        """The sum of one image's pixel count over the first `step_count` steps."""
        return sum(size**2 * count for size, count in self.count_steps_by_image_size(step_count).items())
