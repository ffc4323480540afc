"""zoo's training loaders against timm's, alone and with the training step. All give flipped random crops."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from scripts.benchmarks.harness import (
    BenchmarkWorker,
    Workload,
    measure_median_seconds,
    print_header,
    print_row,
    time_module,
)
from scripts.benchmarks.step import Case, PeerSettings, create_peer_step
from zoo.config import load_config
from zoo.data.loader import Batch, BatchRequest
from zoo.device import count_usable_cores
from zoo.training import builder
from zoo.training.api import resolve_config
from zoo.training.memory_budget import DeviceMemoryBudget
from zoo.training.step import TrainStep

TRAINING_CASE = Case("shufflenet_v2")
_PER_CORE_BATCH_SIZE, _PER_CORE_BATCH_COUNT = 64, 8


def report_loaders(photos: Path, device: str) -> None:
    datasets = {"timm": photos, "directory": photos, "pack": _pack_photos(photos), "memory": photos}
    workers = {source: BenchmarkWorker(partial(_prepare_one_core, root, source)) for source, root in datasets.items()}
    if device == "cuda":
        workers["nvJPEG, decoding only, whole GPU"] = BenchmarkWorker(partial(_prepare_nvjpeg, photos))
    durations = measure_median_seconds(list(workers.values()), 11)
    print_header("Loader, one core", "Images/s", "Ratio")
    for (source, worker), seconds in zip(workers.items(), durations, strict=True):
        print_row(source, _PER_CORE_BATCH_SIZE * _PER_CORE_BATCH_COUNT / seconds, f"{durations[0] / seconds:.2f}x")
        worker.close()


def report_training(
    photos: Path, case: Case, settings: PeerSettings, device: str, batch_size: int, batch_count: int = 60
) -> None:
    """Each side runs alone and without pauses, so that no loader prefetches while it is not timed."""
    arguments = case, device, batch_size, batch_count
    sides = {
        "timm's loader and the peer": partial(_prepare_peer_training, photos, settings, *arguments),
        f"zoo, from {'the device' if device == 'cuda' else 'memory'}": partial(
            _prepare_training, photos, True, *arguments
        ),
        "zoo, from a pack": partial(_prepare_training, _pack_photos(photos), False, *arguments),
        "zoo, from the directory": partial(_prepare_training, photos, False, *arguments),
    }
    print_header(f"Loader and step: {case}", "Images/s", "Ratio")
    rates = []
    for title, prepare in sides.items():
        worker = BenchmarkWorker(prepare)
        rates.append(batch_size * batch_count / measure_median_seconds([worker], 3)[0])
        print_row(title, rates[-1], f"{rates[-1] / rates[0]:.2f}x")
        worker.close()


def _pack_photos(photos: Path) -> Path:
    if not (pack := photos.with_name("pack")).exists():
        time_module("zoo", "data", "pack", photos, "--out", pack)
    return pack


def _iterate_timm_batches(
    photos: Path, size: int, batch_size: int, worker_count: int, device: str | None, dtype: torch.dtype = torch.float32
) -> Iterator[Any]:
    """With a device, timm's prefetcher also moves and normalizes the batches. Without one, they stay uint8."""
    from timm.data.dataset import ImageDataset
    from timm.data.loader import create_loader

    dataset = ImageDataset(str(photos / "train"))
    dataset.reader.samples *= 50  # No pause at the end of a short epoch.
    loader: Any = create_loader(
        dataset,
        size,
        batch_size,
        is_training=True,
        color_jitter=None,  # type: ignore[arg-type]
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=device == "cuda",
        img_dtype=dtype,
        device=torch.device(device or "cpu"),
    )
    return itertools.chain.from_iterable(itertools.repeat(loader if device else loader.loader))


def _create_training(root: Path, case: Case, overrides: dict[str, object]) -> tuple[TrainStep, Iterator[Batch]]:
    recipe = {"augment.min_crop_area": 0.08, "train.start_scale": 1, "optim.name": "sgd"}
    model = {f"model.{key}": value for key, value in {"name": case.name, **case.options}.items()}
    config = load_config("default", recipe | model | {"data.image_size": case.image_size} | overrides)
    dataset, data = builder.open_training_data(config.with_data(root=str(root)).data)
    config, metadata = resolve_config(config, dataset, data)
    sampler, context = builder.create_sampler(config, data.train), builder.choose_device_context(config)
    train_step = builder.create_train_step(config, metadata, sampler, context)
    budget = DeviceMemoryBudget(train_step)
    loader = builder.create_train_loader(config, data.train, sampler, metadata.preprocess, train_step, budget)
    torch.set_num_threads(builder.choose_thread_count(context, loader))
    return train_step, loader.load_batches(BatchRequest(step, case.image_size) for step in itertools.count())


def _prepare_one_core(root: Path, source: str) -> Workload:
    batches: Iterator[Any]
    if source == "timm":
        batches = _iterate_timm_batches(root, TRAINING_CASE.image_size, _PER_CORE_BATCH_SIZE, 0, None)
    else:
        overrides = {"train.batch_size": _PER_CORE_BATCH_SIZE, "data.cache": source == "memory", "data.workers": 0}
        _, batches = _create_training(root, TRAINING_CASE, {**overrides, "device": "cpu"})
    torch.set_num_threads(1)
    return lambda: sum(1 for _ in itertools.islice(batches, _PER_CORE_BATCH_COUNT))


def _prepare_nvjpeg(photos: Path) -> Workload:
    """An upper bound for decoding on the GPU: no EXIF, no cropping, and the files already in memory."""
    from torchvision.io import decode_jpeg, read_file

    files = [read_file(str(path)) for path in sorted(photos.glob("train/*/*.jpg"))[:_PER_CORE_BATCH_SIZE]]
    return lambda: [len(decode_jpeg(files, device="cuda")) for _ in range(_PER_CORE_BATCH_COUNT)]


def _prepare_peer_training(
    photos: Path, settings: PeerSettings, case: Case, device: str, batch_size: int, batch_count: int
) -> Workload:
    run_step, worker_count = create_peer_step(case, settings, device), max(1, count_usable_cores() - 1)
    batches = _iterate_timm_batches(
        photos, case.image_size, batch_size, worker_count, device, settings.get_dtype(device)
    )
    return lambda: [
        run_step(images.contiguous(memory_format=settings.memory_format), labels)
        for images, labels in itertools.islice(batches, batch_count)
    ]


def _prepare_training(root: Path, cache: bool, case: Case, device: str, batch_size: int, batch_count: int) -> Workload:
    overrides = {"train.batch_size": batch_size, "device": device, "data.cache": cache, "train.fused": device == "cuda"}
    train_step, batches = _create_training(root, case, overrides)
    return lambda: [train_step(0, batch) for batch in itertools.islice(batches, batch_count)]
