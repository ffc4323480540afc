"""Reads Parquet files of image bytes and labels, as on the Hugging Face Hub."""

import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from zoo.data.decode import get_suffix
from zoo.data.samples import Samples
from zoo.data.scan import has_images, list_files, list_subdirectories
from zoo.data.sources.layout import find_data_root
from zoo.data.sources.source import DatasetLocation, DatasetSource, relabel_single_split
from zoo.data.split_names import UNSPLIT, find_split_in_name, parse_split_name
from zoo.errors import ZooError, format_truncated_list


def read_parquet(location: DatasetLocation) -> DatasetSource | None:
    shards_by_split = _find_shards(find_data_root(location.path))
    if not shards_by_split:
        return None
    loaders = {split: partial(_load_split, shards, location) for split, shards in shards_by_split.items()}
    return DatasetSource(relabel_single_split(loaders))


def _find_shards(path: Path) -> dict[str, list[Path]]:
    """Search `path` and its direct subdirectories. A shard's file name, or else its directory, names its split."""
    if not path.is_dir():
        return {UNSPLIT: [path]} if get_suffix(path.name) == "parquet" else {}
    subdirectories = list_subdirectories(path)
    if any(map(has_images, subdirectories)):
        return {}
    shards_by_split: dict[str, list[Path]] = defaultdict(list)
    for directory in (path, *subdirectories):
        for shard in list_files(directory, ("parquet",)):
            shards_by_split[find_split_in_name(shard.stem) or parse_split_name(directory.name) or UNSPLIT].append(shard)
    if UNSPLIT in shards_by_split and len(shards_by_split) > 1:
        raise ZooError(
            f"Cannot infer the split of {format_truncated_list(shards_by_split[UNSPLIT])}, but the other Parquet files "
            "have one. Add train, val or test to the file name, or move the file."
        )
    for split, shards in shards_by_split.items():
        if len(directories := {shard.parent for shard in shards}) > 1:
            raise ZooError(
                f"Several directories contain Parquet files for the '{split}' split: "
                f"{format_truncated_list(sorted(directories))}. Use one of them as the dataset path."
            )
    return shards_by_split


def _require_all_shards(shards: list[Path]) -> None:
    """Compare the number of files in each series, such as `train-00000-of-00002`, with the total in their names."""
    matches = (re.match(r"(.*?)[0-9]+-of-([0-9]+)", shard.name) for shard in shards)
    for (prefix, total), count in Counter(match.groups() for match in matches if match).items():
        if count != int(total):
            raise ZooError(
                f"{shards[0].parent} has {count} files named {prefix}*-of-{total}, but the name requires {int(total)}. "
                f"Download the split again or, to use these files as the split, remove '-of-{total}' from their names."
            )


def _load_split(shards: list[Path], location: DatasetLocation) -> Samples:
    from zoo.data.sources.parquet_shards import load_shards  # pyarrow is slow to import.

    if location.path.is_dir():  # A shard that is the dataset path was selected deliberately.
        _require_all_shards(shards)
    return load_shards(shards, location.options.group_column)
