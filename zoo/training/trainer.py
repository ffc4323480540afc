"""The training loop."""

import logging
from collections.abc import Callable
from contextlib import closing

import torch

from zoo.data.loader import BatchRequest, TrainLoader
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.training.checkpoint import Checkpointer, Score
from zoo.training.divergence import DivergenceError, has_finite_weights
from zoo.training.progress import ProgressReporter
from zoo.training.signals import StopSignalHandler, TrainingInterrupted
from zoo.training.step import TrainStep
from zoo.training.validator import Validator

logger = logging.getLogger(__name__)


class Trainer:
    """Runs the steps of a schedule. Teacher adaptation runs it without a validator or a checkpointer."""

    def __init__(
        self,
        train_step: TrainStep,
        loader: TrainLoader,
        progress: ProgressReporter,
        distributed: DistributedContext = SINGLE_PROCESS,
        *,
        validator: Validator | None = None,
        checkpointer: Checkpointer | None = None,
        on_evaluation: Callable[[Score], object] | None = None,
    ) -> None:
        self._train_step = train_step
        self._schedule = train_step.schedule
        self._loader = loader
        self._progress = progress
        self._distributed = distributed
        self._validator = validator
        self._checkpointer = checkpointer
        self._on_evaluation = on_evaluation

    def fit(self, start_step: int = 0) -> None:
        """Train from `start_step` to the end of the schedule, or until early stopping."""
        steps = range(start_step, self._schedule.total_steps)
        requests = (BatchRequest(step, self._train_step.get_input_size(step)) for step in steps)
        step_count = start_step
        with (
            closing(self._progress),
            # Without a checkpointer there is nothing to save, so signals keep their immediate effect.
            closing(StopSignalHandler(bool(self._checkpointer), bool(self._distributed.launcher_ids))) as signals,
            closing(self._loader.load_batches(requests)) as batches,
        ):
            self._validate_if_due(step_count)  # The previous process may have stopped before it validated.
            for step, batch in zip(steps, batches, strict=True):
                if self._validator and self._validator.should_stop_early:
                    logger.info("Stopping early: no better score for %d epochs.", self._schedule.train.patience)
                    break
                self._synchronize_events(step_count, signals.get_received_signal())

                loss = self._train_step(step, batch)
                self._progress.log_step(step, loss)

                step_count = step + 1
                if step_count % self._schedule.steps_per_epoch == 0:
                    self._save_checkpoint(step_count)  # First, so that the weight files are never ahead of it.
                    self._validate_if_due(step_count)
            self._save_checkpoint(step_count)

    def _synchronize_events(self, step_count: int, signal_number: int) -> None:
        """Handle a signal or a due checkpoint in all processes at the same step, whichever process observed it."""
        if not self._checkpointer:
            return
        has_event = bool(signal_number) or self._checkpointer.is_due
        if signal_numbers := self._distributed.gather_if_any(has_event, signal_number):
            self._save_checkpoint(step_count)
            if any(signal_numbers):
                raise TrainingInterrupted(
                    max(signal_numbers), step_count, self._schedule.total_steps, self._checkpointer.directory
                )

    def _validate_if_due(self, step_count: int) -> None:
        epoch, steps_into_epoch = divmod(step_count, self._schedule.steps_per_epoch)
        if steps_into_epoch or not self._validator or not self._validator.is_due(epoch):
            return
        model = self._train_step.ema.copy_model()
        score = self._validator.validate(model, epoch)
        if self._checkpointer:
            self._checkpointer.save_model(model, is_best=score is self._validator.best)
        self._progress.log_score(step_count, score)
        if self._on_evaluation:
            self._on_evaluation(score)
        self._progress.reset_timer()

    def _save_checkpoint(self, step_count: int) -> None:
        if not self._checkpointer:
            return
        losses = self._progress.collect_losses()
        if self._distributed.all_reduce_sum(torch.tensor(int(not has_finite_weights(self._train_step.model)))):
            raise DivergenceError(f"the weights are not finite after step {step_count}")
        best, last = (self._validator.best, self._validator.last) if self._validator else (None, None)
        self._checkpointer.save(self._train_step.state_dict(), step_count, best, last, losses)
