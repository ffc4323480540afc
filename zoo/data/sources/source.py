"""The input and the output of every dataset reader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from zoo.config import DatasetOptions
from zoo.data.holdout import HoldoutSplit
from zoo.data.samples import Samples
from zoo.data.sources.layout import DirectoryLayout, find_layout
from zoo.data.split_names import UNSPLIT

SplitLoaders = Mapping[str, Callable[[], Samples]]
"""For each split (train, val, test or `UNSPLIT`), a function that builds its table of paths and labels.

Loading is lazy, so that evaluation neither waits for the train split nor fails on an unlabelled test split.
"""


@dataclass(frozen=True)
class DatasetLocation:
    path: Path
    """An existing file or directory."""
    options: DatasetOptions

    @cached_property
    def layout(self) -> DirectoryLayout:
        """For readers of image files. Cached, so that they share the directory listings."""
        return find_layout(self.path)


@dataclass(frozen=True)
class DatasetSource:
    split_loaders: SplitLoaders
    held_out: HoldoutSplit | None = None
    """Set if the stored val split was created by an automatic holdout."""
    packed_side: int | None = None
    """Set if the stored training images were downscaled to this short side."""
    bit_depth: int | None = None
    """Set if the depth of the stored 16-bit images is known."""


def relabel_single_split(loaders: SplitLoaders) -> SplitLoaders:
    """Treat an only split as `UNSPLIT`, so that `val.csv` or `test.parquet` alone can be trained on or evaluated."""
    return {UNSPLIT: next(iter(loaders.values()))} if len(loaders) == 1 else loaders


def select_split(loaders: SplitLoaders, split: str | None) -> SplitLoaders:
    """Keep only `split`, as `UNSPLIT`. None keeps every split."""
    return {UNSPLIT: loaders[split]} if split else loaders
