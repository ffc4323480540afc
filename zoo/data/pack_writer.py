"""Writes a pack, which decodes several times faster than full-size photos. `zoo.data.sources.pack` reads it.

Training images are downscaled. Val and test images keep their bytes, so packing does not change their scores.
"""

import contextlib
import logging
import os
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import simplejpeg

from zoo.config import DataConfig
from zoo.data.dataset import Dataset
from zoo.data.decode import ImageDecodeError
from zoo.data.holdout import HoldoutSplit
from zoo.data.parallel import map_in_parallel
from zoo.data.samples import Samples
from zoo.data.sources.pack import MANIFEST_FILE_NAME, PackManifest, SplitMetadata
from zoo.data.training_split import create_training_split
from zoo.errors import ZooError
from zoo.filesystem import require_replaceable, write_directory_atomically

logger = logging.getLogger(__name__)

_JPEG_QUALITY = 85
_MAX_JPEG_SIDE = 65_500
_ROWS_PER_BATCH = 256
_SCHEMA = pa.schema([("name", pa.binary()), ("label", pa.int32()), ("image", pa.large_binary())])


def pack_dataset(path_or_name: str | Path, output_directory: Path, side: int, config: DataConfig) -> dict[str, Samples]:
    """Pack the splits that training would use, and the test split if it is valid. Returns the packed splits."""
    require_replaceable(output_directory, is_directory=True)
    dataset = Dataset(path_or_name, config)
    data = create_training_split(dataset, config.val_fraction, config.split_seed)
    splits = {"train": data.train, "val": data.val}
    if "test" in dataset.split_names:
        try:
            splits["test"] = dataset.load_split("test")
        except ZooError as error:
            logger.warning("Skipping the test split. %s", error)
    _write_pack(output_directory, splits, side, data.held_out)
    return splits


def _write_pack(
    output_directory: Path, splits: Mapping[str, Samples], side: int, held_out: HoldoutSplit | None
) -> None:
    """`output_directory` is created atomically. `side` is the maximum short side of the training images."""
    with write_directory_atomically(output_directory) as temporary_directory:
        for split, samples in splits.items():
            _write_split(temporary_directory / f"{split}.arrow", samples, side if split == "train" else None)
        metadata = {name: SplitMetadata(images=len(split), classes=split.classes) for name, split in splits.items()}
        manifest = PackManifest(side=side, splits=metadata, held_out=held_out, bit_depth=splits["train"].bit_depth)
        (temporary_directory / MANIFEST_FILE_NAME).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def _write_split(path: Path, samples: Samples, side: int | None) -> None:
    images = map_in_parallel(partial(_encode_image, samples, side), len(samples), f"Packing {path.stem}")
    with contextlib.closing(images), path.open("wb") as file:
        with pa.ipc.new_file(file, _SCHEMA) as writer:
            for start in range(0, len(samples), _ROWS_PER_BATCH):
                batch = list(islice(images, _ROWS_PER_BATCH))
                indices = range(start, start + len(batch))
                names = [os.fsencode(samples.get_name(index)) for index in indices]
                writer.write_batch(pa.record_batch([names, samples.labels[indices].tolist(), batch], schema=_SCHEMA))
        file.flush()
        os.fsync(file.fileno())


def _encode_image(samples: Samples, side: int | None, index: int) -> bytes:
    """An image keeps its bytes if it is smaller than `side`, too long for JPEG, or unreadable."""
    with contextlib.suppress(ImageDecodeError):
        if side:
            image = samples.load_downscaled_image(index, side)
            if min(image.shape[1:]) == side and max(image.shape[1:]) <= _MAX_JPEG_SIDE:
                pixels = np.ascontiguousarray(image.permute(1, 2, 0).numpy())
                return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="420")
    try:
        return samples.read_bytes(index)
    except OSError:
        return b""
