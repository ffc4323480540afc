"""Opens a dataset. `training_split` and `evaluation_split` select samples from it.

`Dataset(path)` calls `read_source`, whose first matching reader returns one lazy loader per split. Requesting a
split runs its loader, which returns `Samples`. Images are decoded only when a sample is accessed.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from zoo.config import DatasetOptions
from zoo.data.bit_depth import MAX_LOW_DATASET_PEAK, estimate_peak
from zoo.data.class_list import apply_class_list
from zoo.data.holdout import HoldoutSplit
from zoo.data.identity.hashing import Identities, load_identities
from zoo.data.samples import Samples, log_skipped_paths
from zoo.data.sources.builtin import prepare_builtin_dataset
from zoo.data.sources.registry import read_source
from zoo.data.split_names import UNSPLIT, parse_split_name
from zoo.errors import ZooError, format_truncated_list


class Dataset:
    """A dataset at a path or, if that path does not exist, the built-in dataset of that name."""

    def __init__(self, path_or_name: str | Path, options: DatasetOptions | None = None) -> None:
        path = Path(path_or_name).expanduser()
        self.reference = str(path.absolute() if path.exists() else path_or_name)
        """A `path_or_name` that opens this dataset from any working directory."""
        self.root = path if path.exists() else prepare_builtin_dataset(str(path_or_name))
        self._options = options or DatasetOptions()
        self._source = read_source(self.root, self._options)
        self._loaded_splits: dict[str, Samples] = {}
        self._identities: dict[str, Identities] = {}

    @property
    def packed_side(self) -> int | None:
        """For a pack, the short side that its training images were downscaled to."""
        return self._source.packed_side

    @property
    def held_out(self) -> HoldoutSplit | None:
        """Set for a pack whose val split was held out during packing."""
        return self._source.held_out

    @property
    def split_names(self) -> list[str]:
        return [name for name in (UNSPLIT, "train", "val", "test") if name in self._source.split_loaders]

    @property
    def train_split_name(self) -> str:
        return UNSPLIT if UNSPLIT in self.split_names else "train"

    def load_split(self, name: str) -> Samples:
        """Index the split on first use, and cache it."""
        name = parse_split_name(name) or name
        if name not in self._source.split_loaders:
            raise ZooError(
                f"{self.root} has no '{name}' split. Available splits: {format_truncated_list(self.split_names)}."
            )
        if name not in self._loaded_splits:
            samples = self._apply_options(self._source.split_loaders[name]())
            self._require_known_bit_depth(name, samples)
            self._loaded_splits[name] = samples
            log_skipped_paths(samples.skipped)
        return self._loaded_splits[name]

    def load_train_and_val(self) -> tuple[Samples, Samples | None]:
        """The stored splits, with the classes of train. The test split is never used for validation."""
        train = self.load_split(self.train_split_name)
        if len(train.classes) < 2:
            raise ZooError(
                f"{self.root} has one class, '{train.classes[0]}', but training requires at least two. "
                "Use the parent of the class directories as the dataset path."
            )
        if "val" not in self.split_names:
            return train, None
        return train, self.load_split("val").remap_classes(train.classes, "the train split")

    def load_identities(self, samples: Samples) -> Identities:
        """Return the identity of each of `samples`, which are any subset of a loaded split."""
        name, split = next(item for item in self._loaded_splits.items() if item[1].store is samples.store)
        if name not in self._identities:
            self._identities[name] = load_identities(split)
        order = np.argsort(split.rows)
        return self._identities[name][order[np.searchsorted(split.rows, samples.rows, sorter=order)]]

    def _apply_options(self, samples: Samples) -> Samples:
        options = self._options
        if options.group_column and samples.group_ids is None and not self.packed_side:
            raise ZooError(
                f"data.group_column is '{options.group_column}', but no label file or Parquet file with that column "
                f"lists {samples.get_location(0)}."
            )
        if options.classes:
            samples = apply_class_list(samples, options.classes)
        return replace(samples, bit_depth=self._source.bit_depth or options.bit_depth)

    def _require_known_bit_depth(self, split_name: str, samples: Samples) -> None:
        """The train split determines the depth if it has 16-bit images, since another split may just be dark."""
        peak = 0 if samples.bit_depth else estimate_peak(samples.get_source, len(samples))
        if 0 < peak <= MAX_LOW_DATASET_PEAK and split_name != "train" and "train" in self.split_names:
            train = self.load_split("train")
            peak = estimate_peak(train.get_source, len(train)) or peak
        if 0 < peak <= MAX_LOW_DATASET_PEAK:
            raise ZooError(
                f"The 16-bit images in {self.root} have almost no value above {peak:,}, so they would be almost black. "
                f"Set data.bit_depth to the sensor's depth, such as data.bit_depth={max(8, peak.bit_length())}, or to "
                "16 if they are meant to be dark."
            )
