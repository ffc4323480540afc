"""Batches under the test-time transform, decoded by threads while the model processes the previous batch."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from zoo.data.decode import ImageDecodeError
from zoo.data.samples import Samples
from zoo.device import count_usable_cores
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.preprocess import Preprocess, stack_images

_MAX_THREAD_COUNT = 16


class EvalBatch(NamedTuple):
    indices: list[int]
    images: Tensor
    """uint8, one image for each of `indices`. It may be empty."""
    unreadable: dict[int, str]
    """The decode errors, by index."""


class EvalLoader(Protocol):
    """Iterates over this process's shard of `samples`, any number of times. The images may be on any device."""

    samples: Samples

    def __iter__(self) -> Iterator[EvalBatch]: ...


class ThreadedEvalLoader:
    """The `EvalLoader` that decodes the images on every iteration."""

    def __init__(
        self,
        samples: Samples,
        preprocess: Preprocess,
        batch_size: int,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.samples = samples
        self._preprocess, self._batch_size = preprocess, batch_size
        self._shard = distributed.get_shard_indices(len(samples), batch_size)

    def __iter__(self) -> Iterator[EvalBatch]:
        shard = self._shard
        for offsets, images, errors in iterate_eval_batches(
            lambda offset: self.samples.load_image(shard[offset]), len(shard), self._preprocess, self._batch_size
        ):
            unreadable = {shard[offset]: error for offset, error in errors.items()}
            yield EvalBatch([shard[offset] for offset in offsets], images, unreadable)


class ResidentEvalLoader:
    """The `EvalLoader` that keeps the batches of `source` on `device`, so that they are decoded only once."""

    def __init__(self, source: EvalLoader, device: torch.device) -> None:
        self.samples = source.samples
        self._source, self._device = source, device

    def __iter__(self) -> Iterator[EvalBatch]:
        return iter(self._batches)

    @cached_property
    def _batches(self) -> list[EvalBatch]:
        return [batch._replace(images=batch.images.to(self._device)) for batch in self._source]


def iterate_eval_batches(
    read_image: Callable[[int], Tensor], count: int, preprocess: Preprocess, batch_size: int
) -> Iterator[EvalBatch]:
    """Yield the images with indices below `count`, in order."""
    with ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREAD_COUNT)) as pool:

        def submit_batch(start: int) -> dict[int, Future[Tensor]]:
            indices = range(start, min(start + batch_size, count))
            return {index: pool.submit(lambda i: preprocess(read_image(i)), index) for index in indices}

        next_futures = submit_batch(0)
        for start in range(0, count, batch_size):
            futures, next_futures = next_futures, submit_batch(start + batch_size)
            yield _collect_batch(futures)


def _collect_batch(futures: dict[int, Future[Tensor]]) -> EvalBatch:
    images, unreadable = {}, {}
    for index, future in futures.items():
        try:
            images[index] = future.result()
        except ImageDecodeError as error:
            unreadable[index] = str(error)
    return EvalBatch(list(images), stack_images(list(images.values())) if images else torch.empty(0), unreadable)
