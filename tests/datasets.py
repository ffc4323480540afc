"""Small generated datasets, whose class is the image's color."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

from zoo.data.dataset import Dataset

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference images are not available")

COLORS = {"blue": (30, 40, 220), "green": (30, 200, 40), "red": (220, 30, 30)}
TINY_RUN_OVERRIDES = (
    "device=cpu",
    "model.width=0.5",
    "data.image_size=32",
    "train.epochs=1",
    "train.batch_size=16",
    "train.smallest_size=8",
)
# With a last feature map of 1×1, the prediction for a new image depends on the processor's rounding.
STABLE_ACCURACY_OVERRIDES = ("train.start_scale=1", "model.stem_stride=2")
ALL_FEATURE_OVERRIDES = (
    *("augment.color_jitter=0.3", "augment.trivial_augment=true", "augment.erasing=0.5", "augment.repeats=2"),
    *("augment.mixup=0.2", "augment.cutmix=1", "train.ema_decay=0.99", "train.accumulation=2", "train.epochs=2"),
)


def write_image(path, color="red", size=(40, 36), **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode(errors="replace")))
    pixels = COLORS[color] + rng.normal(0, 12, (size[1], size[0], 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, **options)
    return path


def write_classes(directory, count, classes=COLORS):
    """`classes` is a list of colors, or maps directory names to colors."""
    class_colors = classes if isinstance(classes, dict) and classes is not COLORS else {name: name for name in classes}
    for name, color in class_colors.items():
        for index in range(count):
            write_image(Path(directory, name, f"{index}.png"), color)
    return Path(directory)


def write_dataset(root, classes=COLORS, **counts):
    for split, count in counts.items():
        write_classes(Path(root, split), count, classes)
    return Path(root)


def read_metrics(run, kind):
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["kind"] == kind]


def have_equal_weights(*runs):
    first, second = (load_file(Path(run, "last.safetensors")) for run in runs)
    return all(first[name].equal(second[name]) for name in first)


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def count_split_samples(data):
    dataset = Dataset(data)
    return {name: len(dataset.load_split(name)) for name in dataset.split_names}
