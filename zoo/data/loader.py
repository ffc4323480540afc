"""The interface of training loaders, and the accounting of unreadable images that they share."""

import logging
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple, Protocol

from torch import Tensor

from zoo.data.samples import Samples
from zoo.data.unreadable import require_few_unreadable
from zoo.distributed import SINGLE_PROCESS, DistributedContext

logger = logging.getLogger(__name__)

type ImageReader = Callable[[int], Tensor]
"""Returns the uint8 (3, H, W) pixels of a sample index, or raises `ImageDecodeError`."""


class BatchRequest(NamedTuple):
    step: int
    image_size: int


class Batch(NamedTuple):
    images: Tensor
    """Randomly cropped and flipped, (N, 3, S, S), with values from 0 to 255."""
    labels: Tensor


class TrainLoader(Protocol):
    """Each batch is a pure function of the seed and its request."""

    is_cached: bool
    """Whether the images are decoded once, and not for every batch."""
    worker_count: int
    reserved_core_count: int
    """The cores that the training step should leave for loading."""

    def load_batches(self, requests: Iterable[BatchRequest]) -> Generator[Batch, None, None]:
        """Yield this process's shard of each batch, on the training device. All processes must iterate together."""


class UnreadableImageTracker:
    """Logs each unreadable image once, and raises in all processes when there are too many."""

    def __init__(self, samples: Samples, distributed: DistributedContext = SINGLE_PROCESS) -> None:
        self._samples, self._distributed = samples, distributed
        self._indices: set[int] = set()
        self._errors: dict[str, str] = {}

    def record_errors(self, local_errors: dict[int, str]) -> None:
        """`local_errors` has this process's decode errors by sample index. Every process must call this."""
        for errors in self._distributed.gather_if_any(bool(local_errors), local_errors):
            for index in sorted(errors.keys() - self._indices):
                self._indices.add(index)
                location = self._samples.get_location(index)
                self._errors[location] = errors[index]
                logger.warning("Skipping %s: %s", location, errors[index])
                require_few_unreadable(self._errors, len(self._samples) - len(self._errors), "training images")
