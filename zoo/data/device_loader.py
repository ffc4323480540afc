"""The `TrainLoader`s that resize crops on the GPU. For the same cached images, the two give identical batches."""

import logging
import mmap
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from zoo.data.cache import PixelCache
from zoo.data.crops import Crop, CropSampler
from zoo.data.loader import Batch, BatchRequest, ImageReader, UnreadableImageTracker
from zoo.data.workers import PREFETCH_FACTOR, count_loader_cores, iterate_in_workers
from zoo.device import copy_on_side_stream, to_device
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.kernels import supports_triton
from zoo.preprocess import Preprocess

logger = logging.getLogger(__name__)

type CropTable = NDArray[np.int64]
"""A row per image: the columns that `resize_crops` takes, and then the label."""


def can_resize_on_device(preprocess: Preprocess, device: torch.device) -> bool:
    """Whether the resize kernel compiles for `device`, and matches the CPU on a random image."""
    if not supports_triton(device):
        return False
    image = torch.randint(256, (30, 20, 3), dtype=torch.uint8, generator=torch.Generator())
    crop = Crop(top=2, left=3, height=27, width=11, flip=True)
    table = np.array([_create_table_row(0, 20, crop, 0, 16, preprocess)])
    try:
        actual = _resize_batch(image.to(device), table, 16, preprocess).images[0].cpu()
        torch.testing.assert_close(actual, crop.apply(image.permute(2, 0, 1), 16, preprocess), atol=2, rtol=0)
    except Exception as error:  # Triton's compiler, its C launcher and the driver have no common error type.
        logger.warning("Resizing training images on the CPU, because the GPU kernel failed: %r", error)
        return False
    return True


class ResidentLoader:
    """Keeps the whole pixel cache on the device, and uses no worker processes."""

    is_cached = True
    worker_count = reserved_core_count = 0

    def __init__(
        self,
        crops: CropSampler,
        cache: PixelCache,
        device: torch.device,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self._crops, self._cache, self._device = crops, cache, device
        self._unreadable_images = UnreadableImageTracker(crops.samples, distributed)

    @cached_property
    def _pixels(self) -> Tensor:
        return torch.from_numpy(self._cache.pixels).to(self._device)

    def load_batches(self, requests: Iterable[BatchRequest]) -> Generator[Batch, None, None]:
        preprocess = self._crops.preprocess
        for step, size in requests:
            errors: dict[int, str] = {}
            rows = [
                _create_table_row(image.offset, image.shape[2], crop, label, size, preprocess)
                for label, image, crop in self._crops.iterate_crops(step, self._cache.locate_image, errors)
            ]
            self._unreadable_images.record_errors(errors)
            yield _resize_batch(self._pixels, np.array(rows), size, preprocess)


class StreamingLoader:
    """Workers decode the images and copy the crops, still at their own sizes, into a ring of shared buffers.

    A worker resizes a crop of more than `max_crop_bytes` itself, which bounds the buffers and the transfer.
    """

    def __init__(
        self,
        crops: CropSampler,
        read_image: ImageReader,
        is_cached: bool,
        max_crop_bytes: int,
        worker_count: int | None,
        device: torch.device,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self._crops, self._read_image, self._max_crop_bytes, self._device = crops, read_image, max_crop_bytes, device
        self._unreadable_images = UnreadableImageTracker(crops.samples, distributed)
        self.is_cached = is_cached
        self.reserved_core_count = count_loader_cores(device, is_cached, distributed.core_count)
        self.worker_count = self.reserved_core_count if worker_count is None else worker_count

    def load_batches(self, requests: Iterable[BatchRequest]) -> Generator[Batch, None, None]:
        # DataLoader requests another batch as it returns one, so the ring has one buffer more than it prefetches.
        buffer_count = PREFETCH_FACTOR * self.worker_count + 1
        writer = _CropWriter(self._crops, self._read_image, self._max_crop_bytes, buffer_count)
        tasks = ((number % buffer_count, request) for number, request in enumerate(requests))
        with closing(iterate_in_workers(writer, tasks, self.worker_count)) as results:
            for buffer_index, byte_count, table, size, errors in results:
                self._unreadable_images.record_errors(errors)
                pixels = copy_on_side_stream(torch.from_numpy(writer.buffers[buffer_index][:byte_count]), self._device)
                yield _resize_batch(pixels, table, size, self._crops.preprocess)


type _WrittenBatch = tuple[int, int, CropTable, int, dict[int, str]]


class _CropWriter(Dataset[_WrittenBatch]):
    def __init__(self, crops: CropSampler, read_image: ImageReader, max_crop_bytes: int, buffer_count: int) -> None:
        self._crops, self._read_image, self._max_crop_bytes = crops, read_image, max_crop_bytes
        # Forked workers share anonymous maps, which do not count against /dev/shm and use only the pages written.
        maps = (mmap.mmap(-1, crops.shard_size * max_crop_bytes) for _ in range(buffer_count))
        self.buffers = [np.frombuffer(memory, np.uint8) for memory in maps]

    def __getitem__(self, task: tuple[int, BatchRequest]) -> _WrittenBatch:
        buffer_index, (step, size) = task
        preprocess, offset, rows, errors = self._crops.preprocess, 0, [], dict[int, str]()
        for label, image, crop in self._crops.iterate_crops(step, self._read_image, errors):
            region = crop.slice_image(image)
            if region.numel() > self._max_crop_bytes:
                region = preprocess.fit(region, size)
            pixels = region.numpy().transpose(1, 2, 0)
            height, width, _ = pixels.shape
            self.buffers[buffer_index][offset : offset + pixels.size].reshape(pixels.shape)[:] = pixels
            rows.append(_create_table_row(offset, width, Crop(0, 0, height, width, crop.flip), label, size, preprocess))
            offset += pixels.size
        return buffer_index, offset, np.array(rows), size, errors


def _create_table_row(
    image_offset: int, image_width: int, crop: Crop, label: int, size: int, preprocess: Preprocess
) -> tuple[int, ...]:
    offset = image_offset + 3 * (crop.top * image_width + crop.left)
    box = preprocess.compute_fit_box(crop.height, crop.width, size)
    return offset, 3 * image_width, crop.height, crop.width, crop.flip, *box, label


def _resize_batch(pixels: Tensor, table: CropTable, size: int, preprocess: Preprocess) -> Batch:
    from zoo.kernels.triton.crop import resize_crops  # Triton is slow to import, and only Linux has it.

    crops, labels = (to_device(torch.from_numpy(part.copy()), pixels.device) for part in (table[:, :-1], table[:, -1]))
    return Batch(resize_crops(pixels, crops, size, preprocess.interpolation), labels)
