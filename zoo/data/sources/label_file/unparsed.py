"""Checks whether a file that cannot be parsed as a label file holds out some of a dataset's images."""

import re
from itertools import zip_longest
from pathlib import Path

from zoo.data.sources.columns import PATH_COLUMNS, normalize_header
from zoo.data.sources.label_file.index import LabelIndex
from zoo.data.sources.split_columns import is_split_column
from zoo.data.split_names import UNSPLIT, find_split_in_name, is_label_file_name, parse_split_name

_HELD_OUT_SPLITS = {"val", "test"}


def defines_missing_split(path: Path, index: LabelIndex) -> bool:
    """Whether `path` names training images, and a val or test split that no directory or other label file provides."""
    directories = index.layout.split_directories
    train_directory = directories.get("train") or directories.get(UNSPLIT)
    listed_splits = {entry.split for entry in index.entries.values()}
    if not train_directory or "train" in listed_splits:  # A listed split has no other images.
        return False
    missing_splits = _HELD_OUT_SPLITS - listed_splits - directories.keys()
    columns = _read_columns(path)
    if any(header == "predicted" for header, _ in columns):
        return False
    named_splits = {find_split_in_name(path.stem)} if is_label_file_name(path.stem) else set()
    for header, values in columns:
        if is_split_column(header, values):
            named_splits |= set(map(parse_split_name, values)) & _HELD_OUT_SPLITS
            if missing_splits == _HELD_OUT_SPLITS and len(values) > 1:  # Flags and unknown values name no split.
                named_splits |= missing_splits
    if named_splits.isdisjoint(missing_splits):
        return False
    names = {image.rpartition("/")[2] for image in index.layout.scan_images(train_directory).images}
    stems = {name.rpartition(".")[0] for name in names}
    # A number outside a path column, such as an epoch, may equal a stem by coincidence.
    return any(
        name in names or (name in stems and (header in PATH_COLUMNS or not name.isdecimal()))
        for header, values in columns
        for name in (re.split(r"[/\\]", value)[-1] for value in values)
    )


def _read_columns(path: Path) -> list[tuple[str, set[str]]]:
    """The normalized first field and the other distinct fields of each column, whatever the encoding and quoting."""
    text = path.read_text(encoding="utf-8-sig", errors="ignore").replace("\0", "")  # ASCII in UTF-16 has null bytes.
    delimiter = max(",;\t|", key=text.count)
    lines = filter(str.strip, text.replace('"', "").splitlines())
    rows = [[field.strip() for field in line.split(delimiter if delimiter in text else None)] for line in lines]
    header_index = next((index for index, row in enumerate(rows) if any(row[1:])), 0)  # Skips title rows.
    columns = zip_longest(*rows[header_index:], fillvalue="")
    return [(normalize_header(first), set(fields) - {""}) for first, *fields in columns]
