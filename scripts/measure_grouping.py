"""Measures how well and how fast copies are grouped: python -m scripts.measure_grouping PHOTOS [DATASET ...]

PHOTOS gets one altered copy of each photo. For it and each DATASET, the unaltered images are grouped too.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from zoo.data.dataset import Dataset
from zoo.data.identity.grouping import group_copies
from zoo.data.identity.hashing import Identities, compute_identities
from zoo.data.samples import Indices, Samples

ALTERATIONS = ("resized", "recompressed", "brightened", "flipped", "rotated")


def write_altered_copy(source: Path, target: Path, alteration: str, rng: np.random.Generator) -> None:
    image = Image.open(source).convert("RGB")
    if alteration == "resized":
        scale = rng.uniform(0.4, 0.9)
        image = image.resize((round(image.width * scale), round(image.height * scale)))
    elif alteration == "brightened":
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(1.1, 1.3))
    elif alteration == "flipped":
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    elif alteration == "rotated":
        image = image.rotate(rng.uniform(-5, 5))
    target.parent.mkdir(exist_ok=True)
    image.save(target, quality=int(rng.integers(20, 60)) if alteration == "recompressed" else 85)


def measure_unaltered(path: str) -> tuple[list[Samples], Identities, Indices]:
    dataset, start_time = Dataset(path), time.process_time()
    splits = [dataset.load_split(name) for name in dataset.split_names]
    identities = np.concatenate([compute_identities(samples) for samples in splits])
    labels = np.concatenate([samples.labels for samples in splits])
    hashed_time = time.process_time()
    clusters, _ = group_copies(identities, labels)
    grouped_count = int((np.bincount(clusters)[clusters] > 1).sum())
    print(
        f"{path}: {grouped_count:,} of {len(clusters):,} images grouped ({grouped_count / len(clusters):.2%}); "
        f"hashing {hashed_time - start_time:.1f} s, grouping {time.process_time() - hashed_time:.2f} s"
    )
    return splits, identities, labels


def measure_altered(splits: list[Samples], identities: Identities, labels: Indices) -> None:
    sources = [Path(samples.get_location(index)) for samples in splits for index in range(len(samples))]
    kinds, rng = np.arange(len(sources)) % len(ALTERATIONS), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for index, source in enumerate(sources):
            write_altered_copy(source, Path(directory, "copies", f"{index:08}.jpg"), ALTERATIONS[kinds[index]], rng)
        copies = compute_identities(Dataset(directory).load_split("all"))
    clusters, _ = group_copies(np.concatenate([identities, copies]), np.tile(labels, 2))
    is_grouped = clusters[: len(sources)] == clusters[len(sources) :]
    by_kind = ", ".join(f"{name} {is_grouped[kinds == kind].mean():.1%}" for kind, name in enumerate(ALTERATIONS))
    print(f"Copies grouped with their photo: {is_grouped.mean():.2%} ({by_kind})")


def measure_scaling(photos: Identities) -> None:
    """Each hash takes its bytes from random photos, and every second one is a copy with 8% of its bits flipped."""
    rng = np.random.default_rng(0)
    for count in (10_000, 100_000):
        identities = rng.choice(photos, count)
        identities["digest"] = np.arange(count)
        shape = identities["hashes"].shape
        hashes = np.take_along_axis(photos["hashes"], rng.integers(len(photos), size=shape), 0)
        hashes[1::2] = hashes[::2] ^ np.packbits(rng.random((count // 2, shape[1], 8 * shape[2])) < 0.08, axis=2)
        identities["hashes"], start_time = hashes, time.process_time()
        clusters, _ = group_copies(identities, np.zeros(count, np.int64))
        seconds, recall = time.process_time() - start_time, (clusters[::2] == clusters[1::2]).mean()
        print(f"{count:,} hashes: grouping {seconds:.2f} s, {recall:.2%} of the pairs found")


def main() -> None:
    splits, identities, labels = measure_unaltered(sys.argv[1])
    measure_altered(splits, identities, labels)
    measure_scaling(identities)
    for path in sys.argv[2:]:
        measure_unaltered(path)


if __name__ == "__main__":
    main()
