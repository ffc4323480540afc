"""The one evaluator, for training, `zoo.evaluate` and export."""

import logging
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor
from tqdm import tqdm

from zoo.config import Overrides, parse_dataset_options
from zoo.data.dataset import Dataset
from zoo.data.eval_loader import EvalLoader, ThreadedEvalLoader
from zoo.data.evaluation_split import select_evaluation_samples
from zoo.data.samples import Indices, Samples
from zoo.data.unreadable import find_unsupported_images, require_few_unreadable
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.errors import ZooError
from zoo.inference.classifier import load
from zoo.inference.predictor import BATCH_SIZE, Predictor

logger = logging.getLogger(__name__)


class Summary(BaseModel, frozen=True):
    images: int
    unreadable: int
    top1: float
    top5: float | None
    loss: float
    overlap: int = 0
    """The number of images that were not scored because the model was trained on them."""

    def __str__(self) -> str:
        top5 = "" if self.top5 is None else f", top-5 {self.top5:.2f}%"
        unreadable = f" ({self.unreadable:,} more unreadable)" if self.unreadable else ""
        overlap = f" ({self.overlap:,} more seen in training)" if self.overlap else ""
        return f"top-1 {self.top1:.2f}%{top5}, loss {self.loss:.4f} on {self.images:,} images{unreadable}{overlap}"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The arrays have one entry for each of `samples`, the images that could be read."""

    samples: Samples
    predicted: Indices
    confidence: NDArray[np.float32]
    losses: NDArray[np.float32]
    in_top5: NDArray[np.bool_]
    unreadable: dict[str, str]
    """The decode errors, by image location."""
    subset: str = ""
    """Which of the dataset's images `evaluate` selected, such as "the val split"."""

    def __repr__(self) -> str:
        return f"<Evaluation: {self.summarize()}>"

    @property
    def correct(self) -> NDArray[np.bool_]:
        return self.predicted == self.samples.labels

    @property
    def top1(self) -> float:
        return 100 * int(self.correct.sum()) / len(self.samples)

    @property
    def top5(self) -> float | None:
        return 100 * int(self.in_top5.sum()) / len(self.samples) if len(self.samples.classes) > 5 else None

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))

    def summarize(self) -> Summary:
        images, unreadable = len(self.samples), len(self.unreadable)
        return Summary(
            images=images,
            unreadable=unreadable,
            top1=self.top1,
            top5=self.top5,
            loss=self.loss,
            overlap=self.samples.overlap_count,
        )

    def log_unreadable(self) -> None:
        for location, reason in self.unreadable.items():
            logger.warning("Not scored, %s: %s", location, reason)


def evaluate(
    weights: str | Path | Predictor,
    data: str | Path,
    *,
    split: str | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    overrides: Overrides = (),
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Evaluation:
    """Score weights on labelled images.

    Args:
        weights: A weight file, run directory, checkpoint name, URL or exported file, or the result of `zoo.load`.
        data: A dataset path or name.
        split: `train`, `val` or `test`. Defaults to the val split, or the images that training held out. Only
            `train` scores images that the weights were trained on.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`. A loaded classifier stays on its own device.
        batch_size: Images per forward pass.
        overrides: `data.classes`, `data.group_column` or `data.bit_depth`, by dotted key.
        distributed: An initialized process group to divide the images among.
    """
    if batch_size is not None and batch_size < 1:
        raise ZooError(f"batch_size must be at least 1, got {batch_size}.")
    with distributed.propagate_errors():
        classifier = weights if isinstance(weights, Predictor) else load(weights, distributed.assign_device(device))
        samples, subset = select_evaluation_samples(open_dataset(data, classifier, overrides), classifier, split)
    evaluation = evaluate_samples(classifier, samples, batch_size or BATCH_SIZE, distributed)
    if distributed.is_main_process:
        evaluation.log_unreadable()
    return replace(evaluation, subset=subset)


def open_dataset(data: str | Path, classifier: Predictor, overrides: Overrides = ()) -> Dataset:
    """16-bit images have the depth that `classifier` was trained with, unless `overrides` sets another."""
    return Dataset(data, parse_dataset_options(overrides).with_default_bit_depth(classifier.preprocess.bit_depth))


def evaluate_samples(
    classifier: Predictor,
    samples: Samples,
    batch_size: int = BATCH_SIZE,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Evaluation:
    loader = ThreadedEvalLoader(samples, classifier.preprocess, batch_size, distributed)
    return evaluate_batches(classifier, loader, distributed)


def evaluate_batches(
    classifier: Predictor, loader: EvalLoader, distributed: DistributedContext = SINGLE_PROCESS
) -> Evaluation:
    """Each process scores its shard of `loader.samples`, and all of them return the complete result."""
    samples = loader.samples
    label_signature = samples.classes, len(samples), zlib.crc32(samples.labels.tobytes())
    distributed.require_same(label_signature, "images to score. Give every machine the same copy")
    samples = samples.remap_classes(classifier.classes, "the weights")
    results, local_errors = _score_shard(classifier, loader, samples.labels, distributed.world_size)
    errors = dict(sorted(item for rank_errors in distributed.gather(local_errors) for item in rank_errors.items()))
    if len(errors) == len(samples):
        first_error = f"{samples.get_location(0)}: {errors[0]}"
        raise ZooError(f"None of the {len(samples):,} images to score can be read. The first, {first_error}")
    readable = np.setdiff1d(np.arange(len(samples)), list(errors))
    unreadable = {samples.get_location(index): error for index, error in errors.items()}
    unreadable |= find_unsupported_images(samples)
    require_few_unreadable(unreadable, len(readable), "images to score")
    predicted, confidence, losses, in_top5 = distributed.all_reduce_sum(results).numpy()[:, readable]
    return Evaluation(samples.take(readable), predicted.astype(np.int64), confidence, losses, in_top5 > 0, unreadable)


def _score_shard(
    classifier: Predictor, loader: EvalLoader, labels: Indices, world_size: int
) -> tuple[Tensor, dict[int, str]]:
    """Return a column per sample, zero outside this shard: prediction, confidence, loss and top-5 hit."""
    results, errors = torch.zeros(4, len(labels)), {}
    with tqdm(total=len(labels), desc="Evaluating", unit="img", leave=False, disable=None, delay=1) as bar:
        for indices, images, unreadable in loader:
            errors.update(unreadable)
            bar.update(min(world_size * (len(indices) + len(unreadable)), len(labels) - bar.n))
            if indices:
                logits, targets = classifier.predict_logits(images), torch.from_numpy(labels[indices])
                probabilities, top_classes = logits.softmax(1).topk(min(5, logits.shape[1]))
                losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
                in_top5 = (top_classes == targets[:, None]).any(1)
                results[:, indices] = torch.stack((top_classes[:, 0], probabilities[:, 0], losses, in_top5))
    return results, errors
