"""Selects a dataset's label files and assigns their entries to splits."""

import logging
from collections import defaultdict
from functools import partial
from pathlib import Path

from zoo.config import DatasetOptions
from zoo.data.decode import get_suffix
from zoo.data.samples import Samples
from zoo.data.scan import list_class_directory_names
from zoo.data.sources.image_folder import load_class_directories
from zoo.data.sources.label_file.class_ids import is_class_list
from zoo.data.sources.label_file.index import LabelEntry, LabelIndex
from zoo.data.sources.label_file.listed_split import load_listed_split
from zoo.data.sources.label_file.parser import LabelFile, NotALabelFileError, parse_label_file
from zoo.data.sources.label_file.unparsed import defines_missing_split
from zoo.data.sources.layout import LABEL_FILE_SUFFIXES, DirectoryLayout
from zoo.data.sources.source import DatasetLocation, DatasetSource, relabel_single_split, select_split
from zoo.data.split_names import UNSPLIT, find_split_in_name, is_label_file_name
from zoo.errors import ZooError

logger = logging.getLogger(__name__)


def read_label_files(location: DatasetLocation) -> DatasetSource | None:
    if location.path.is_file() and get_suffix(location.path.name) in LABEL_FILE_SUFFIXES:
        return _read_explicit_file(location.path, location.layout, location.options)
    if location.path.is_dir() and location.layout.label_file_candidates:
        return _read_directory(location.layout, location.options)
    return None


def _read_explicit_file(path: Path, layout: DirectoryLayout, options: DatasetOptions) -> DatasetSource:
    """A label file used as the dataset path overrides the class directories."""
    index = LabelIndex(layout, options)
    index.add_file(parse_label_file(path, options.group_column))
    loaders = {
        split: partial(load_listed_split, index, entries, directory=None, check_class_directories=False)
        for split, entries in _group_by_split(index).items()
    }
    return DatasetSource(relabel_single_split(loaders))


def _read_directory(layout: DirectoryLayout, options: DatasetOptions) -> DatasetSource:
    """A split that label files list has exactly the listed images. Any other split uses its class directories."""
    index, label_file_errors = _index_candidates(layout, options)
    entries_by_split = _group_by_split(index)
    directories = layout.split_directories
    if UNSPLIT in directories and entries_by_split.keys() - {UNSPLIT}:
        directories = {"train": directories[UNSPLIT]}
    loaders = {
        split: partial(_load_unlisted_split, index, directory, label_file_errors)
        for split, directory in directories.items()
    }
    for split, entries in entries_by_split.items():
        directory = directories.get(split)
        loaders[split] = partial(load_listed_split, index, entries, directory, check_class_directories=True)
    return DatasetSource(select_split(loaders, layout.selected_split))


def _index_candidates(layout: DirectoryLayout, options: DatasetOptions) -> tuple[LabelIndex, list[str]]:
    """Index the candidates that are label files, and return the errors of those that may have been meant as such."""
    index, errors = LabelIndex(layout, options), []
    errors_by_path: dict[Path, str] = {}
    for path in layout.label_file_candidates:
        if is_class_list(path):
            continue
        has_label_file_name = is_label_file_name(path.stem)
        try:
            file = parse_label_file(path, options.group_column)
            is_prediction_output = "predicted" in file.columns.header
            if not is_prediction_output and (has_label_file_name or _has_label_columns(file, layout)):
                index.add_file(file)
        except NotALabelFileError as error:
            if has_label_file_name and find_split_in_name(path.stem) in ("train", "val"):
                raise
            errors_by_path[path] = str(error)
            if has_label_file_name or get_suffix(path.name) != "txt":
                errors.append(str(error))
    for path, message in errors_by_path.items():
        if defines_missing_split(path, index):
            raise ZooError(
                f"{message} The file assigns images to val or test, so ignoring it would train on them. "
                "Correct it, or move it out of the dataset."
            )
    return index, errors


def _has_label_columns(file: LabelFile, layout: DirectoryLayout) -> bool:
    columns = file.columns
    if columns.has_label_header or columns.split_indices or columns.group_index is not None:
        return True
    # A column with another name, such as `breed`, is the label only if there are no class directories.
    if not columns.label_indices or list_class_directory_names(next(iter(layout.split_directories.values()))):
        return False
    logger.info("Reading labels from column %d of %s.", columns.label_indices[0] + 1, file.path)
    return True


def _group_by_split(index: LabelIndex) -> dict[str, dict[str, LabelEntry]]:
    """An entry without a split takes that of its directory, or else train if the dataset has any named split."""
    layout = index.layout
    splits_by_prefix = {
        layout.get_path_prefix(directory): split
        for split, directory in layout.split_directories.items()
        if split != UNSPLIT
    }
    groups: dict[str, dict[str, LabelEntry]] = defaultdict(dict)
    for path, entry in index.entries.items():
        split = entry.split or next(
            (name for prefix, name in splits_by_prefix.items() if path.startswith(prefix)), UNSPLIT
        )
        groups[split][path] = entry
    if UNSPLIT in groups and (len(groups) > 1 or splits_by_prefix):
        groups["train"] |= groups.pop(UNSPLIT)
    return dict(groups)


def _load_unlisted_split(index: LabelIndex, directory: Path, label_file_errors: list[str]) -> Samples:
    samples = load_class_directories(index.layout, directory, index.entries, label_file_errors)
    # The splits share the list, so each error is logged once.
    while label_file_errors:
        logger.warning("Using the class directories instead of a label file. %s", label_file_errors.pop())
    return samples
