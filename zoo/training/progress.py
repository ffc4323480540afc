"""Reports losses, throughput and scores to the progress bar, the log and the metrics logger."""

import logging
import math
import time
from collections.abc import Iterable
from statistics import fmean

import torch
from torch import Tensor
from tqdm import tqdm

from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.training.checkpoint import Score
from zoo.training.divergence import DivergenceError
from zoo.training.metrics_logger import MetricsLogger
from zoo.training.optim.learning_rate import ScaledLearningRate
from zoo.training.schedule import Schedule

logger = logging.getLogger(__name__)

_REPORT_INTERVAL_STEPS = 20
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


class ProgressReporter:
    """Reads the losses only every few steps, because each read synchronizes the host with the device."""

    def __init__(
        self,
        schedule: Schedule,
        batch_size: int,
        distributed: DistributedContext = SINGLE_PROCESS,
        metrics_logger: MetricsLogger | None = None,
        start_step: int = 0,
        unreported_losses: Iterable[float] = (),
    ) -> None:
        self._schedule = schedule
        self._batch_size = batch_size
        self._peak_learning_rate = ScaledLearningRate.from_config(schedule.optim, batch_size).peak
        self._distributed = distributed
        self._metrics_logger = metrics_logger
        self._losses = list(unreported_losses)
        self._device_losses: list[Tensor] = []
        self._step_count = start_step
        self.reset_timer()
        # The bar counts pixels, not steps, so that the remaining time accounts for the larger images of later steps.
        self._bar = tqdm(
            total=schedule.count_pixels(schedule.total_steps),
            initial=schedule.count_pixels(start_step),
            bar_format=_BAR_FORMAT,
            smoothing=0.05,
            dynamic_ncols=True,
            leave=False,
            disable=None,
        )

    def log_step(self, step: int, loss: Tensor) -> None:
        """`loss` is this process's term of the batch's mean loss."""
        self._step_count = count = step + 1
        self._device_losses.append(loss)
        self._bar.update(self._schedule.get_image_size(step) ** 2)
        if count == 1 or count % _REPORT_INTERVAL_STEPS == 0 or count % self._schedule.steps_per_epoch == 0:
            self._report_losses(step)

    def log_score(self, step_count: int, score: Score) -> None:
        if self._metrics_logger:
            self._metrics_logger.log_metrics("eval", step_count, score.epoch, score.summary.model_dump())
        logger.info("Epoch %d/%d: %s", score.epoch, self._schedule.train.epochs, score.summary)

    def collect_losses(self) -> list[float]:
        """Return the losses since the last report, summed over processes. Raises if one is not finite."""
        if self._device_losses:
            self._losses += self._distributed.all_reduce_sum(torch.stack(self._device_losses).cpu()).tolist()
            self._device_losses.clear()
        if not math.isfinite(total := sum(self._losses)):
            raise DivergenceError(f"the loss is {total} by step {self._step_count}")
        return list(self._losses)

    def reset_timer(self) -> None:
        self._timer_start, self._timer_step_count = time.perf_counter(), self._step_count

    def close(self) -> None:
        self._bar.close()

    def _report_losses(self, step: int) -> None:
        loss = fmean(self.collect_losses())
        image_count = (self._step_count - self._timer_step_count) * self._batch_size
        throughput = image_count / (time.perf_counter() - self._timer_start)
        epoch, image_size = step // self._schedule.steps_per_epoch + 1, self._schedule.get_image_size(step)
        if self._metrics_logger:
            learning_rate = self._peak_learning_rate * self._schedule.get_learning_rate_factor(step)
            values = {"loss": loss, "lr": learning_rate, "image_size": image_size, "images_per_second": throughput}
            self._metrics_logger.log_metrics("train", self._step_count, epoch, values)
        self._bar.set_description_str(f"Epoch {epoch}/{self._schedule.train.epochs}", refresh=False)
        self._bar.set_postfix_str(f"loss {loss:.3f}, {throughput:,.0f} images/s at {image_size} px", refresh=False)
        self._losses.clear()
        self.reset_timer()
