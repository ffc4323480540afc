"""Validation during training, and early stopping."""

import math

import torch
from torch import nn

from zoo.config import TrainConfig
from zoo.data.eval_loader import EvalLoader
from zoo.device import DeviceContext, use_thread_count
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.errors import ZooError, format_truncated_list
from zoo.evaluation import Evaluation, evaluate_batches
from zoo.inference.classifier import Classifier
from zoo.models import Network
from zoo.preprocess import Normalizer
from zoo.training.checkpoint import Score
from zoo.training.divergence import DivergenceError, has_finite_weights
from zoo.training.precise_bn import average_batch_norm_statistics, reestimate_batch_norm
from zoo.weights import ModelMetadata


class Validator:
    """Scores models on `val_loader`, after re-estimating BatchNorm on `batch_norm_loader` if there is one."""

    def __init__(
        self,
        config: TrainConfig,
        val_loader: EvalLoader,
        batch_norm_loader: EvalLoader | None,
        metadata: ModelMetadata,
        device_context: DeviceContext,
        distributed: DistributedContext = SINGLE_PROCESS,
        best: Score | None = None,
        last: Score | None = None,
    ) -> None:
        self.best, self.last = best, last
        self._config = config
        self._val_loader = val_loader
        self._batch_norm_loader = batch_norm_loader
        self._metadata = metadata
        self._device_context = device_context
        self._distributed = distributed
        self._thread_count = torch.get_num_threads()  # The count that `zoo eval` uses, so that it rounds identically.
        self._unreadable_locations: set[str] | None = None

    @property
    def should_stop_early(self) -> bool:
        patience = self._config.patience
        return bool(patience and self.best and self.last and self.last.epoch - self.best.epoch >= patience)

    def is_due(self, epoch: int) -> bool:
        """Return whether to validate after `epoch`, counted from 1."""
        # Early stopping needs a score at least every `train.patience` epochs.
        interval = min(self._config.eval_every, self._config.patience or self._config.eval_every)
        is_unscored = epoch > (self.last.epoch if self.last else 0)
        return is_unscored and (epoch % interval == 0 or epoch == self._config.epochs)

    def validate(self, model: nn.Module, epoch: int) -> Score:
        """Score `model`, and update `best` and `last`. Pass a copy: its BatchNorm statistics are overwritten."""
        assert isinstance(model, Network)
        self._update_batch_norm(model)
        with use_thread_count(self._thread_count):
            classifier = Classifier(model, self._metadata, str(self._device_context.device))
            evaluation = evaluate_batches(classifier, self._val_loader, self._distributed)
        if not math.isfinite(evaluation.loss) or not has_finite_weights(model):
            raise DivergenceError(f"the validation loss is not finite after epoch {epoch}")
        self._require_same_images(evaluation)

        self.last = Score(epoch=epoch, summary=evaluation.summarize())
        if self.best is None or self.last.is_better_than(self.best):
            self.best = self.last
        return self.last

    def _require_same_images(self, evaluation: Evaluation) -> None:
        """The best epoch is chosen by comparing scores, so all of them must cover the same images."""
        if self._unreadable_locations is None:
            evaluation.log_unreadable()
            self._unreadable_locations = set(evaluation.unreadable)
        changed_locations = sorted(self._unreadable_locations ^ evaluation.unreadable.keys())
        if changed_locations or (self.last and self.last.summary.images != len(evaluation.samples)):
            examples = format_truncated_list(changed_locations or evaluation.unreadable, 3)
            raise ZooError(
                f"The readable val images have changed since the last validation ({examples}), so the scores cannot "
                "be compared. Restore the files, and resume the run."
            )

    def _update_batch_norm(self, model: Network) -> None:
        if self._batch_norm_loader is None:
            weight = int(self._distributed.is_main_process)  # The checkpoint holds the main process's statistics.
        else:
            normalize = Normalizer(self._metadata.preprocess, self._device_context)
            batches = (normalize(batch.images) for batch in self._batch_norm_loader if len(batch.indices) > 1)
            weight = reestimate_batch_norm(model, batches, self._device_context)
        average_batch_norm_statistics(model, weight, self._distributed)
