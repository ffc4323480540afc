"""Detects the path, label and split columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from zoo.data.decode import KNOWN_IMAGE_SUFFIXES, get_suffix
from zoo.data.sources.split_columns import is_split_column

Record = tuple[int, list[str]]
"""A line number and the fields on that line."""

# Normalized header names, in order of precedence.
PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "fname", "imagefile", "imagename"),
    *("image", "img", "paths", "filepaths", "filenames", "files", "images", "imageid", "id"),
)
LABEL_COLUMNS = (
    *("label", "labels", "labelname", "labelid", "class", "classname", "classid", "category", "target"),
    "predictionstring",  # Kaggle's ImageNet: a class followed by bounding boxes.
)
_ROW_NUMBER_COLUMNS = ("", "index", "unnamed")


@dataclass(frozen=True)
class Columns:
    first_data_line: int
    header: tuple[str, ...]
    """The normalized name of each column. All are empty if the table has no header."""
    path_index: int
    label_indices: list[int]
    """Empty if the table lists only paths."""
    split_indices: list[int]
    group_index: int | None

    @property
    def has_label_header(self) -> bool:
        return any(self.header[index] in LABEL_COLUMNS for index in self.label_indices)


def normalize_header(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def detect_columns(records: Sequence[Record], group_column: str | None = None) -> Columns | None:
    """`records` is a table or its start, which may have title rows. Returns None if the columns are ambiguous."""
    for position, (line_number, fields) in enumerate(records):
        if any(map(_has_image_suffix, fields)):
            # The first data row. The previous row may be the header.
            previous = tuple(map(normalize_header, records[position - 1][1])) if position else ()
            has_header = len(previous) >= len(fields) or any(name in LABEL_COLUMNS for name in previous)
            header = previous if has_header else ("",) * len(fields)
            path_indices = [index for index, field in enumerate(fields[: len(header)]) if _has_image_suffix(field)]
            group_index = find_column(records[position - 1][1], group_column) if any(header) else None
            if not path_indices:
                return None
            return _assign_columns(line_number, header, path_indices, group_index, records[position:])
        # A table of image ids has no suffixes, so only its header identifies it.
        header = tuple(map(normalize_header, fields))
        path_indices = [index for index, name in enumerate(header) if name in PATH_COLUMNS]
        next_fields = records[position + 1][1] if position + 1 < len(records) else []
        if path_indices and len(header) > 1 and not any(map(_has_image_suffix, next_fields)):
            group_index = find_column(fields, group_column)
            return _assign_columns(line_number + 1, header, path_indices, group_index, records[position + 1 :])
    return None


def find_column(names: Sequence[str], name: str | None) -> int | None:
    return next((index for index, other in enumerate(names) if name and other.casefold() == name.casefold()), None)


def _has_image_suffix(field: str) -> bool:
    return get_suffix(field) in KNOWN_IMAGE_SUFFIXES


def _assign_columns(
    first_data_line: int,
    header: tuple[str, ...],
    path_indices: list[int],
    group_index: int | None,
    records: Sequence[Record],
) -> Columns | None:
    precedence = {name: rank for rank, name in enumerate(PATH_COLUMNS)}
    path_index = min(path_indices, key=lambda index: precedence.get(header[index], len(precedence)))
    label_indices = [index for index, name in enumerate(header) if name in LABEL_COLUMNS and index != path_index]
    other_columns = {
        index: {fields[index] for _, fields in records if index < len(fields)} - {""}
        for index in range(len(header))
        if index not in (path_index, group_index, *label_indices)
    }
    can_be_label = not label_indices and len(other_columns) == 1
    split_indices = [
        index for index, values in other_columns.items() if is_split_column(header[index], values, can_be_label)
    ]
    if not label_indices:
        ignored_names = (*PATH_COLUMNS, *_ROW_NUMBER_COLUMNS) if any(header) else ()
        label_indices = [
            index
            for index, values in other_columns.items()
            if values and index not in split_indices and header[index] not in ignored_names
        ]
        if len(label_indices) > 1:
            return None
    return Columns(first_data_line, header, path_index, label_indices, split_indices, group_index)
