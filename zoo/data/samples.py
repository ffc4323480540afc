"""The table of labelled images that every dataset reader produces for each split."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from zoo.data.class_names import normalize_class_name, sort_class_names
from zoo.data.decode import decode_image
from zoo.errors import ZooError, format_suggestion, format_truncated_list
from zoo.filesystem import get_file_version
from zoo.preprocess import resize_image

logger = logging.getLogger(__name__)

Indices = NDArray[np.int64]


class ImageStore(Protocol):
    """Random access to encoded images by row. Must be picklable, for spawned loader workers."""

    def get_name(self, row: int) -> str:
        """An identifier that does not depend on the dataset's location."""

    def get_location(self, row: int) -> str:
        """The full path of the image, for messages and reports."""

    def get_source(self, row: int) -> Path | bytes: ...

    def get_byte_count(self, row: int) -> int:
        """The encoded size in bytes, without reading the image; 0 if it is missing."""

    def get_version(self, row: int) -> str:
        """Changes whenever the image's bytes do."""


class FileStore:
    """Image files under a directory.

    The names share one buffer. Reading a list of strings would update their reference counts, and
    each loader worker would slowly copy the whole list.
    """

    def __init__(self, directory: Path, names: Sequence[str]) -> None:
        self._directory = directory
        self._names = os.fsencode("\0".join(["", *names, ""]))
        self._separators = np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0)

    def get_name(self, row: int) -> str:
        return os.fsdecode(self._names[self._separators[row] + 1 : self._separators[row + 1]])

    def get_location(self, row: int) -> str:
        return str(self.get_source(row))

    def get_source(self, row: int) -> Path:
        return self._directory / self.get_name(row)

    def get_byte_count(self, row: int) -> int:
        try:
            return self.get_source(row).stat().st_size
        except OSError:
            return 0

    def get_version(self, row: int) -> str:
        try:
            return get_file_version(self.get_source(row))
        except OSError:
            return "missing"


@dataclass(frozen=True)
class SkippedPath:
    """A file or directory that may contain images but is not used."""

    location: str
    reason: str


def log_skipped_paths(skipped: Sequence[SkippedPath]) -> None:
    for reason in dict.fromkeys(item.reason for item in skipped):
        locations = [item.location for item in skipped if item.reason == reason]
        logger.warning("Skipped %d path(s) (%s): %s", len(locations), reason, format_truncated_list(locations))


@dataclass(frozen=True, eq=False)
class Samples:
    """A column-oriented table: sample i is row `rows[i]` of `store`, and its class is `classes[labels[i]]`."""

    store: ImageStore
    rows: Indices
    labels: Indices
    classes: tuple[str, ...]
    skipped: tuple[SkippedPath, ...] = ()
    group_ids: NDArray[np.uint64] | None = None
    """A digest of `data.group_column` for each row of `store`."""
    bit_depth: int | None = None
    """The depth of 16-bit files that declare none."""
    overlap_count: int = 0
    """How many images were removed from this val or test split because the model was trained on them."""

    @classmethod
    def from_class_names(
        cls, store: ImageStore, names: Sequence[str], skipped: Iterable[SkippedPath] = (), groups: Sequence[str] = ()
    ) -> "Samples":
        """Create one sample per row of `store`. `names` has each row's class, and `groups` its group, if any."""
        unique_names = set(names)
        classes = sort_class_names(unique_names)
        class_indices = {name: index for index, name in enumerate(classes)}
        labels_by_name = {name: class_indices[normalize_class_name(name)] for name in unique_names}
        labels = np.fromiter(map(labels_by_name.__getitem__, names), np.int64, len(names))
        digests = b"".join(hashlib.sha256(group.encode()).digest()[:8] for group in groups)
        group_ids = np.frombuffer(digests, np.uint64) if groups else None
        return cls(store, np.arange(len(names)), labels, classes, tuple(skipped), group_ids)

    def __len__(self) -> int:
        return len(self.rows)

    def get_name(self, index: int) -> str:
        return self.store.get_name(self.rows[index])

    def get_location(self, index: int) -> str:
        return self.store.get_location(self.rows[index])

    def get_source(self, index: int) -> Path | bytes:
        return self.store.get_source(self.rows[index])

    def read_bytes(self, index: int) -> bytes:
        source = self.get_source(index)
        return source if isinstance(source, bytes) else source.read_bytes()

    def get_byte_count(self, index: int) -> int:
        return self.store.get_byte_count(self.rows[index])

    def load_image(self, index: int, min_side: int = 0) -> Tensor:
        return decode_image(self.get_source(index), min_side, self.bit_depth)

    def compute_version(self, prefix: str) -> str:
        """A cache key that changes with `prefix` and with any image's name or pixels."""
        digest = hashlib.sha256(f"{prefix} {self.bit_depth}".encode())
        for row in self.rows.tolist():
            digest.update(os.fsencode(f"\0{self.store.get_name(row)}\0{self.store.get_version(row)}"))
        return digest.hexdigest()[:32]

    def load_downscaled_image(self, index: int, side: int) -> Tensor:
        """Decode the image and downscale it to a short side of at most `side`."""
        image = self.load_image(index, side)
        short_side = min(image.shape[1:])
        height, width = (round(length * min(1, side / short_side)) for length in image.shape[1:])
        return resize_image(image, height, width, "bicubic")

    def count_per_class(self) -> Indices:
        return np.bincount(self.labels, minlength=len(self.classes))

    def take(self, indices: Indices) -> "Samples":
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])

    def remap_classes(self, classes: Sequence[str], owner: str) -> "Samples":
        """Convert the labels to indices into `classes`, matching by name. `owner` describes `classes` in errors."""
        class_indices = {name: index for index, name in enumerate(classes)}
        present = [name for name, count in zip(self.classes, self.count_per_class(), strict=True) if count]
        if unknown := [name for name in present if name not in class_indices]:
            example = self.get_location(int(np.argmax(self.labels == self.classes.index(unknown[0]))))
            hint = format_suggestion(unknown[0], classes)
            if all(map(str.isdecimal, present)) and not all(map(str.isdecimal, classes)):
                hint = "Set data.classes to the names of these class ids."
            raise ZooError(
                f"Not among the classes of {owner}: {format_truncated_list(map(repr, unknown))} (example: {example}). "
                f"Classes are matched by name. {hint}"
            )
        label_map = np.array([class_indices.get(name, -1) for name in self.classes])
        return replace(self, labels=label_map[self.labels], classes=tuple(classes))
