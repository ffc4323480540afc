"""A dataset with many files and classes, copied from a few photos."""

import itertools
import shutil
from pathlib import Path

from scripts.benchmarks.step import CLASS_COUNT


def replicate_photos(source: Path, target: Path, train_count: int = 4096, val_count: int = 5000) -> Path:
    photos = sorted(source.glob("*/*.jpg"))
    class_count = min(CLASS_COUNT, val_count)
    # zoo does not score a val image that is also in train.
    for split, count, sources in (("train", train_count, photos[::2]), ("val", val_count, photos[1::2])):
        for index, photo in zip(range(count), itertools.cycle(sources)):
            (directory := target / split / f"class{index % class_count:04}").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, directory / f"{index:05}.jpg")
    return target
