"""Writes CSV files with formula escaping, so that they are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from zoo.filesystem import require_replaceable, starts_with, write_file_atomically

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def check_csv_path(path: Path, header: Sequence[str]) -> None:
    """Only a file that starts as `write_csv` writes it may be overwritten, so not one that a spreadsheet has saved."""
    first_line = (",".join(f'"{name}"' for name in header) + "\r\n").encode("utf-8-sig")
    require_replaceable(path, "a predictions file", partial(starts_with, prefix=first_line))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    check_csv_path(path, header)
    # Excel needs the byte-order mark to read UTF-8.
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        writer.writerows([_escape_formula(value) for value in row] for row in rows)


def _escape_formula(value: str | float) -> str | float:
    """A leading apostrophe prevents a spreadsheet from evaluating a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
