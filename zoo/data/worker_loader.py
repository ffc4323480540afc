"""The `TrainLoader` that decodes, crops and resizes on the CPU, in worker processes or between steps."""

import shutil
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from pathlib import Path

import torch
from torch.utils.data import Dataset

from zoo.data.crops import CropSampler
from zoo.data.loader import Batch, BatchRequest, ImageReader, UnreadableImageTracker
from zoo.data.workers import MAX_WORKER_COUNT, allocate_output_tensor, count_loader_cores, iterate_in_workers
from zoo.device import copy_on_side_stream, to_device
from zoo.distributed import SINGLE_PROCESS, DistributedContext


class CropDataset(Dataset[tuple[Batch, dict[int, str]]]):
    """Maps a request to this process's shard of the batch on the CPU, and the decode errors by sample index."""

    def __init__(self, crops: CropSampler, read_image: ImageReader) -> None:
        self._crops, self._read_image = crops, read_image

    def __getitem__(self, request: BatchRequest) -> tuple[Batch, dict[int, str]]:
        """If too many images are unreadable, the batch is incomplete."""
        step, size = request
        images = allocate_output_tensor((self._crops.shard_size, size, size, 3)).permute(0, 3, 1, 2)
        pixels, labels, errors = images.numpy(), list[int](), dict[int, str]()
        for label, image, crop in self._crops.iterate_crops(step, self._read_image, errors):
            pixels[len(labels)] = crop.apply(image, size, self._crops.preprocess).numpy()
            labels.append(label)
        return Batch(images[: len(labels)], torch.tensor(labels)), errors


class WorkerLoader:
    """With `worker_count` None, the count depends on the device, the cores and the free shared memory."""

    def __init__(
        self,
        crops: CropSampler,
        read_image: ImageReader,
        is_cached: bool,
        max_image_size: int,
        worker_count: int | None,
        device: torch.device,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self._dataset, self._device = CropDataset(crops, read_image), device
        self._unreadable_images = UnreadableImageTracker(crops.samples, distributed)
        self.is_cached = is_cached
        self.reserved_core_count = count_loader_cores(device, is_cached, distributed.core_count)
        if worker_count is None:
            batch_bytes = 3 * crops.shard_size * distributed.local_world_size * max_image_size**2
            worker_count = min(self.reserved_core_count, _get_max_worker_count(batch_bytes))
        self.worker_count = worker_count

    def load_batches(self, requests: Iterable[BatchRequest]) -> Generator[Batch, None, None]:
        device, is_cuda = self._device, self._device.type == "cuda"
        with (
            torch.cuda.device(device) if is_cuda else nullcontext(),  # Or the pinning thread allocates on GPU 0.
            closing(iterate_in_workers(self._dataset, requests, self.worker_count, pin_memory=is_cuda)) as results,
        ):
            for (images, labels), errors in results:
                self._unreadable_images.record_errors(errors)
                yield Batch(copy_on_side_stream(images, device), to_device(labels, device))


def _get_max_worker_count(batch_bytes: int) -> int:
    """Each worker keeps about three batches in shared memory, of which a container may have only 64 MB."""
    shared_memory = Path("/dev/shm")
    return shutil.disk_usage(shared_memory).free // (3 * batch_bytes) if shared_memory.is_dir() else MAX_WORKER_COUNT
