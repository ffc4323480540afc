"""Merges the rows of a dataset's label files into one entry per image."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from zoo.config import DatasetOptions
from zoo.data.sources.label_file.image_paths import resolve_image_paths
from zoo.data.sources.label_file.parser import LabelFile, LabelRow
from zoo.data.sources.layout import DirectoryLayout
from zoo.data.split_names import find_split_in_name
from zoo.errors import ZooError


class LabelEntry(NamedTuple):
    label: str
    split: str | None
    group: str
    file: Path
    line_number: int

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line_number}"


class LabelIndex:
    def __init__(self, layout: DirectoryLayout, options: DatasetOptions) -> None:
        self.layout, self.options = layout, options
        self.entries: dict[str, LabelEntry] = {}
        """Keyed by the path relative to `layout.root`, so that all references to an image have the same key."""

    def add_file(self, file: LabelFile) -> None:
        rows_by_split: dict[str | None, list[LabelRow]] = defaultdict(list)
        default_split = find_split_in_name(file.path.stem)
        for row in file.rows:
            rows_by_split[row.split or default_split].append(row)
        # Resolve all paths first, so that a file that raises `NotALabelFileError` adds no entries.
        paths_by_split = {
            split: resolve_image_paths(self.layout, file.path, split, rows) for split, rows in rows_by_split.items()
        }
        for split, rows in rows_by_split.items():
            for path, row in zip(paths_by_split[split], rows, strict=True):
                self._merge_entry(path, LabelEntry(row.label, split, row.group, file.path, row.line_number))

    def _merge_entry(self, path: str, entry: LabelEntry) -> None:
        previous = self.entries.setdefault(path, entry)
        if previous is entry:
            return
        for field in ("label", "split", "group"):
            first, second = getattr(previous, field), getattr(entry, field)
            if first and second and first != second:
                raise ZooError(
                    f"{path} has two {field}s: '{first}' ({previous.location}) and '{second}' ({entry.location}). "
                    "Remove one."
                )
        self.entries[path] = (previous if previous.label else entry)._replace(
            split=previous.split or entry.split, group=previous.group or entry.group
        )
