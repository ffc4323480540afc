"""Reads one directory per class, as torchvision's `ImageFolder` does, with or without split directories."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from zoo.data.class_names import find_case_conflict
from zoo.data.samples import FileStore, Samples, SkippedPath
from zoo.data.sources.layout import DirectoryLayout
from zoo.data.sources.masks import find_masks
from zoo.data.sources.source import DatasetLocation, DatasetSource, select_split
from zoo.data.split_names import parse_split_name
from zoo.errors import ZooError

logger = logging.getLogger(__name__)

_MISSING_LABELS_HINT = "Use one subdirectory per class, or add a CSV file with the columns 'path' and 'label'."


def read_image_folder(location: DatasetLocation) -> DatasetSource | None:
    if not location.path.is_dir():
        return None
    layout = location.layout
    loaders = {split: partial(load_class_directories, layout, path) for split, path in layout.split_directories.items()}
    return DatasetSource(select_split(loaders, layout.selected_split))


def load_class_directories(
    layout: DirectoryLayout,
    directory: Path,
    excluded_paths: Collection[str] = (),
    label_file_errors: Sequence[str] = (),
) -> Samples:
    """Label each image under `directory` with the name of its top-level subdirectory.

    `excluded_paths` are relative to `layout.root`. With `label_file_errors`, a single subdirectory is an error too:
    it is more likely the `images/` directory of an invalid label file than a class.
    """
    scan, prefix = layout.scan_images(directory), layout.get_path_prefix(directory)
    if not scan.images:
        example = f" Skipped {scan.skipped[0].location}: {scan.skipped[0].reason}." if scan.skipped else ""
        raise ZooError(f"{directory} contains no images in a supported format.{example}")
    paths = [path for path in scan.images if "/" in path and not (excluded_paths and prefix + path in excluded_paths)]
    masks = find_masks(directory, paths)
    paths = [path for path in paths if path not in masks]
    labels = [path.partition("/")[0] for path in paths]
    class_names = set(labels)
    has_mask_class = any(path.partition("/")[0] not in class_names for path in masks)  # Only `images` is left.
    if not paths or (len(class_names) == 1 and (label_file_errors or has_mask_class)):
        hint = " ".join(label_file_errors) or _MISSING_LABELS_HINT
        raise ZooError(f"{directory} contains images but no labels. {hint}")
    if nested_root := _find_nested_dataset(paths):
        raise ZooError(
            f"{directory / nested_root} contains split directories, so it cannot be a class. "
            "Use it as the dataset path, or move the splits up one level."
        )
    if conflict := find_case_conflict(class_names):
        logger.warning("%s contains both '%s' and '%s'. They are treated as two classes.", directory, *conflict)
    unlabelled = [
        SkippedPath(str(directory / path), "not in a class directory") for path in scan.images if "/" not in path
    ]
    skipped_masks = [SkippedPath(str(directory / path), "segmentation mask") for path in sorted(masks)]
    return Samples.from_class_names(FileStore(directory, paths), labels, [*scan.skipped, *unlabelled, *skipped_masks])


def _find_nested_dataset(image_paths: list[str]) -> str | None:
    """The first top-level directory that contains a train split and another split."""
    splits = defaultdict(set)
    for directory in {path.rpartition("/")[0] for path in image_paths}:
        parts = directory.split("/")
        if len(parts) > 1 and (split := parse_split_name(parts[1])):
            splits[parts[0]].add(split)
    return min((name for name, found in splits.items() if "train" in found and len(found) > 1), default=None)
