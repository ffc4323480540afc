"""Selects the samples of each training step."""

import math
from typing import Self

import numpy as np

from zoo.config import Config
from zoo.data.rng import RngStream, create_rng
from zoo.data.samples import Indices, Samples

# From this many images, an epoch has enough steps that a larger batch reaches the same accuracy sooner.
_LARGE_DATASET_SIZE = 10_000


def get_default_batch_size(sample_count: int) -> int:
    return 128 if sample_count >= _LARGE_DATASET_SIZE else 64


class BatchSampler:
    """Every batch is full: an epoch's last batch is padded with samples from the start of that epoch."""

    def __init__(self, labels: Indices, batch_size: int, seed: int, balanced: bool, repeats: int = 1) -> None:
        self._labels, self._seed, self._balanced, self._repeats = labels, seed, balanced, repeats
        self.batch_size = min(batch_size, len(labels))
        self.steps_per_epoch = math.ceil(len(labels) / self.batch_size)
        self._epoch, self._batches = -1, np.empty((0, 0), np.int64)

    @classmethod
    def from_config(cls, config: Config, samples: Samples) -> Self:
        batch_size = config.train.batch_size or get_default_batch_size(len(samples))
        return cls(samples.labels, batch_size, config.seed, config.data.balanced, config.augment.repeats)

    def get_batch_indices(self, step: int) -> Indices:
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = create_rng(self._seed, RngStream.ORDER, epoch)
            batches = np.resize(self.draw_epoch(rng).repeat(self._repeats), (self.steps_per_epoch, self.batch_size))
            # Mixup blends adjacent samples, so the repeats of an image must not stay adjacent.
            self._epoch, self._batches = epoch, rng.permuted(batches, axis=1) if self._repeats > 1 else batches
        return self._batches[batch_index]

    def draw_epoch(self, rng: np.random.Generator) -> Indices:
        """Return one epoch's sample indices. If balanced, rare classes are oversampled and common ones undersampled."""
        indices = rng.permutation(len(self._labels))
        if not self._balanced:
            return indices
        sorted_indices = indices[np.argsort(self._labels[indices], kind="stable")]
        class_indices = np.split(sorted_indices, np.flatnonzero(np.diff(self._labels[sorted_indices])) + 1)
        count_per_class = math.ceil(len(indices) / len(class_indices))
        resampled = np.concatenate([np.resize(members, count_per_class) for members in class_indices])
        return rng.permutation(resampled)[: len(indices)]
