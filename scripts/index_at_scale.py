"""Measure indexing time and worker memory at ImageNet's size: python -m scripts.index_at_scale DIR

The first run creates DIR and fills it with hard links. The images are tiny, so that an epoch takes minutes.
"""

import sys
import time
from pathlib import Path

import psutil
import torch
from PIL import Image

from zoo.config import Config, load_config
from zoo.data.crops import CropSampler, RandomCrop
from zoo.data.dataset import Dataset
from zoo.data.loader import BatchRequest
from zoo.data.sampler import BatchSampler
from zoo.data.samples import Samples
from zoo.data.training_split import create_training_split
from zoo.data.worker_loader import WorkerLoader
from zoo.preprocess import Preprocess
from zoo.training.api import resolve_config

CLASS_COUNT, TRAIN_PER_CLASS, VAL_PER_CLASS = 1000, 1300, 50
IMAGE_SIZE = 16
WORKER_COUNT = 2


def write_hard_links(root: Path) -> None:
    (root / ".photos").mkdir(parents=True)
    for label in range(CLASS_COUNT):
        for split, count in (("train", TRAIN_PER_CLASS), ("val", VAL_PER_CLASS)):
            photo = root / ".photos" / f"{split}_{label}.jpg"  # zoo does not score a val image that is also in train.
            Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), (label % 256, 128 * (split == "val"), 0)).save(photo)
            (directory := root / split / f"class_{label}").mkdir(parents=True)
            for index in range(count):
                (directory / f"image_{label}_{index}.JPEG").hardlink_to(photo)


def print_worker_memory(config: Config, samples: Samples, preprocess: Preprocess) -> None:
    sampler = BatchSampler.from_config(config, samples)
    crops = CropSampler(samples, sampler, RandomCrop(config.augment, preprocess), config.seed)
    loader = WorkerLoader(
        crops,
        samples.load_image,
        is_cached=False,
        max_image_size=IMAGE_SIZE,
        worker_count=WORKER_COUNT,
        device=torch.device("cpu"),
    )
    step_count = sampler.steps_per_epoch
    for step, _ in enumerate(loader.load_batches(BatchRequest(step, IMAGE_SIZE) for step in range(step_count))):
        if step in (10, step_count // 4, step_count // 2, 3 * step_count // 4, step_count - 10):
            megabytes = [f"{worker.memory_full_info().uss / 1e6:.1f}" for worker in psutil.Process().children()]
            print(f"Step {step} of {step_count}: private memory per worker {', '.join(megabytes)} MB")


def main(root: Path) -> None:
    if not root.exists():
        write_hard_links(root)
    config = load_config("default", ["data.cache=false", "train.batch_size=1024", "device=cpu"])
    for attempt in ("first", "second"):
        start_time = time.perf_counter()
        dataset = Dataset(root)
        data = create_training_split(dataset, config.data.val_fraction, config.data.split_seed)
        elapsed_seconds = time.perf_counter() - start_time
        print(f"Indexed {len(data.train):,} train images in {elapsed_seconds:.1f} s ({attempt} time)")
    config, metadata = resolve_config(config, dataset, data)
    print_worker_memory(config, data.train, metadata.preprocess)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
