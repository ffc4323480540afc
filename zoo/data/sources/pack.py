"""Reads a pack: a directory with a manifest and one Arrow file per split. `zoo.data.pack_writer` writes it."""

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from zoo.data.holdout import HoldoutSplit
from zoo.data.samples import Samples
from zoo.data.sources.source import DatasetLocation, DatasetSource
from zoo.errors import ZooError
from zoo.filesystem import Migrations, parse_versioned_json

if TYPE_CHECKING:
    from zoo.data.sources.arrow_file import ArrowFile

MANIFEST_FILE_NAME = "zoo-pack.json"
FORMAT_VERSION = 2
MIGRATIONS: Migrations = {1: lambda fields: fields | {"bit_depth": None}}


class SplitMetadata(BaseModel):
    images: int
    classes: tuple[str, ...]


class PackManifest(BaseModel):
    """The field names here and in `SplitMetadata` are the stored format."""

    format_version: int = FORMAT_VERSION
    side: int
    splits: dict[str, SplitMetadata]
    held_out: HoldoutSplit | None
    """Set if the val split was held out during packing."""
    bit_depth: int | None


class PackStore:
    def __init__(self, file: "ArrowFile") -> None:
        self._file = file

    def get_name(self, row: int) -> str:
        return os.fsdecode(self._file.get_value("name", row))

    def get_location(self, row: int) -> str:
        return f"{self._file.path}#{self.get_name(row)}"

    def get_source(self, row: int) -> bytes:
        return self._file.get_value("image", row)

    def get_byte_count(self, row: int) -> int:
        return self._file.get_byte_count("image", row)

    def get_version(self, row: int) -> str:
        return self._file.version


def read_pack(location: DatasetLocation) -> DatasetSource | None:
    manifest_path = location.path / MANIFEST_FILE_NAME
    if not manifest_path.is_file():
        return None
    manifest = parse_versioned_json(PackManifest, manifest_path.read_bytes(), FORMAT_VERSION, manifest_path, MIGRATIONS)
    loaders = {
        split: partial(_load_split, location.path / f"{split}.arrow", metadata)
        for split, metadata in manifest.splits.items()
    }
    return DatasetSource(loaders, held_out=manifest.held_out, packed_side=manifest.side, bit_depth=manifest.bit_depth)


def _load_split(path: Path, metadata: SplitMetadata) -> Samples:
    from pyarrow import ArrowException  # pyarrow is slow to import.

    from zoo.data.sources.arrow_file import ArrowFile

    with contextlib.suppress(ArrowException, FileNotFoundError):
        if len(file := ArrowFile(path)) == metadata.images:
            labels = np.concatenate([batch.column("label").to_numpy() for batch in file.batches]).astype(np.int64)
            return Samples(PackStore(file), np.arange(len(file)), labels, metadata.classes)
    raise ZooError(f"{path} is missing, truncated or from another pack. Copy the pack again, or recreate it.")
