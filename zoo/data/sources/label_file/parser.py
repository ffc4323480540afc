"""Parses one CSV file or `path label` list."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from zoo.data.class_names import find_case_conflict
from zoo.data.decode import KNOWN_IMAGE_SUFFIXES
from zoo.data.sources.columns import Columns, Record, detect_columns, normalize_header
from zoo.data.sources.split_columns import find_ambiguous_flag, parse_split_fields
from zoo.errors import ZooError, format_truncated_list

_SAMPLED_RECORD_COUNT = 30
IMAGE_SUFFIX_PATTERN = rf"\.(?:{'|'.join(sorted(KNOWN_IMAGE_SUFFIXES))})"
_LIST_LINE = re.compile(rf"(.+?{IMAGE_SUFFIX_PATTERN})(?:\s+(.*))?", re.IGNORECASE)
_ROW_INSIDE_FIELD = re.compile(rf"\n.*{IMAGE_SUFFIX_PATTERN}\b", re.IGNORECASE)
# Control characters, spreadsheet errors, missing values and lists of class ids.
_INVALID_LABEL = re.compile(r"[\x00-\x1f]|^#(N/A|REF!|VALUE!|NAME\?)$|^(nan|NaN|NULL)$|^[0-9]+( +[0-9]+)+$")


class NotALabelFileError(ZooError):
    """The file may have another purpose. A label file with an invalid row raises a plain `ZooError`."""


class LabelRow(NamedTuple):
    line_number: int
    path: str
    label: str
    """Empty if the file lists only paths."""
    split: str | None
    group: str
    """Empty without `data.group_column`."""


@dataclass(frozen=True)
class LabelFile:
    path: Path
    columns: Columns
    rows: list[LabelRow]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NotALabelFileError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None


def parse_label_file(path: Path, group_column: str | None = None) -> LabelFile:
    text = read_text(path)
    delimiter, columns = _detect_format(path, text, group_column)
    try:
        all_records = list(_iterate_records(text, delimiter))
    except csv.Error as error:
        raise ZooError(f"{path} is not valid CSV ({error}); check for an unmatched quote.") from None
    # The first rows of a sorted table need not show that a column holds splits.
    header_count = sum(number < columns.first_data_line for number, _ in all_records)
    data_records = [record for record in all_records[header_count:] if not _is_repeated_header(record[1], columns)]
    columns = detect_columns(all_records[:header_count] + data_records, group_column) or columns
    records = [(number, fields + [""] * (len(columns.header) - len(fields))) for number, fields in data_records]
    if not records:
        raise NotALabelFileError(f"{path} has a header and no rows.")
    _require_unambiguous_flags(path, columns, records, all_records[header_count - 1][1])
    return LabelFile(path, columns, _normalize_labels(path, list(_parse_rows(path, columns, records))))


def _detect_format(path: Path, text: str, group_column: str | None) -> tuple[str | None, Columns]:
    """The first delimiter that gives unambiguous columns. The delimiter None means `path label` lines."""
    first_fields: list[str] = []
    for delimiter in (",", ";", "\t", "|", None):
        try:
            records = list(islice(_iterate_records(text, delimiter), _SAMPLED_RECORD_COUNT))
        except csv.Error:
            continue
        if (columns := detect_columns(records, group_column)) and (len(columns.header) > 1 or delimiter is None):
            return delimiter, columns
        if records and delimiter:
            first_fields = max(first_fields, records[0][1], key=len)
    detail = f" Its first line has: {format_truncated_list(first_fields, 8)}." if len(first_fields) > 1 else ""
    raise NotALabelFileError(
        f"{path}: cannot identify the path and label columns. Name them 'path' and 'label', "
        f"or write `path label` on each line.{detail}"
    )


def _iterate_records(text: str, delimiter: str | None) -> Iterator[Record]:
    """Skips empty records."""
    if delimiter is None:
        for line_number, line in enumerate(map(str.strip, io.StringIO(text)), start=1):
            if line:
                match = _LIST_LINE.fullmatch(line)
                yield line_number, list(filter(None, match.groups())) if match else line.rsplit(maxsplit=1)
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for fields in reader:
        fields = [field.strip() for field in fields]
        if any(fields):
            yield reader.line_num, fields


def _is_repeated_header(fields: list[str], columns: Columns) -> bool:
    return any(columns.header) and "." not in fields[0] and tuple(map(normalize_header, fields)) == columns.header


def _require_unambiguous_flags(path: Path, columns: Columns, records: list[Record], header_fields: list[str]) -> None:
    indices = columns.split_indices
    rows = [[fields[index] for index in indices] for _, fields in records] if indices else []
    if (position := find_ambiguous_flag([columns.header[index] for index in indices], rows)) is not None:
        raise ZooError(
            f"{path}: the column '{header_fields[indices[position]]}' may or may not assign splits. If it does, rename "
            "it to is_train, is_val or is_test, whichever its true rows are. Otherwise remove it, and any rows that "
            "it excludes."
        )


def _parse_rows(path: Path, columns: Columns, records: list[Record]) -> Iterator[LabelRow]:
    label_index, column_count = _select_label_column(path, columns, records), len(columns.header)
    split_headers = [columns.header[index] for index in columns.split_indices]
    has_bounding_boxes = "predictionstring" in columns.header
    for line_number, fields in records:
        image_path, label = fields[columns.path_index], "" if label_index is None else fields[label_index]
        label = label.partition(" ")[0] if has_bounding_boxes else label
        group = "" if columns.group_index is None else fields[columns.group_index]
        error = None
        if "\0" in image_path or _ROW_INSIDE_FIELD.search(" ".join(fields)):
            error = "a quoted field spans several lines; check for an unmatched quote"
        elif any(fields[column_count:]):
            error = f"expected {column_count} fields, got {len(fields)}; quote any field that contains the delimiter"
        elif not image_path or (label_index is not None and not label):
            error = f"the {'label' if image_path else 'path'} is empty; add it or remove the row"
        elif _INVALID_LABEL.search(label):
            error = f"expected one class name as the label, got {label!r}"
        elif columns.group_index is not None and not group:
            error = "the field of data.group_column is empty; give the image a group of its own"
        if error:
            raise ZooError(f"{path}:{line_number}: {error}.")
        split_fields = [fields[index] for index in columns.split_indices]
        try:
            split = parse_split_fields(split_headers, split_fields) if split_fields else None
        except ValueError as split_error:
            raise ZooError(f"{path}:{line_number}: {split_error}.") from None
        yield LabelRow(line_number, image_path.replace("\\", "/"), label, split, group)


def _select_label_column(path: Path, columns: Columns, records: list[Record]) -> int | None:
    """Of several equivalent label columns, such as a class id and a class name, prefer the name."""
    if len(columns.label_indices) > 1:
        combinations = {tuple(fields[index] for index in columns.label_indices) for _, fields in records}
        if any(len(set(values)) != len(combinations) for values in zip(*combinations, strict=True)):
            names = format_truncated_list(columns.header[index] for index in columns.label_indices)
            raise ZooError(f"{path} has several label columns that conflict ({names}). Rename all but one.")
    _, first_fields = records[0]
    return min(columns.label_indices, key=lambda index: first_fields[index].isdecimal(), default=None)


def _normalize_labels(path: Path, rows: list[LabelRow]) -> list[LabelRow]:
    """Convert integer labels that a spreadsheet saved as `3.0`, and reject labels that differ only in case."""
    first_lines = {row.label: row.line_number for row in reversed(rows)}
    if all(re.fullmatch(r"[0-9]+([.,]0+)?", label) for label in first_lines):
        integers = {label: re.split("[.,]", label)[0] for label in first_lines}
        return [row if integers[row.label] == row.label else row._replace(label=integers[row.label]) for row in rows]
    if conflict := find_case_conflict(first_lines):
        labels = " and ".join(f"'{label}' (line {first_lines[label]})" for label in conflict)
        raise ZooError(
            f"{path}: the labels {labels} differ only in case or whitespace. "
            "Use one spelling, or distinct names if they are two classes."
        )
    return rows
