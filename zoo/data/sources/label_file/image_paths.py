"""Resolves the paths, file names and image ids in a label file to paths relative to the dataset root."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from zoo.data.decode import KNOWN_IMAGE_SUFFIXES, get_suffix
from zoo.data.sources.label_file.parser import LabelRow, NotALabelFileError
from zoo.data.sources.layout import DirectoryLayout
from zoo.errors import ZooError, format_truncated_list

_PROBED_ROW_COUNT = 50


def resolve_image_paths(
    layout: DirectoryLayout, label_file: Path, split: str | None, rows: Sequence[LabelRow]
) -> list[str]:
    paths = [posixpath.normpath(Path(row.path).expanduser() if row.path[:2] == "~/" else row.path) for row in rows]
    split_directories = [
        directory
        for name, directory in layout.split_directories.items()
        if name == split or directory == label_file.parent
    ]
    search_directories = [*split_directories, label_file.parent, layout.root]
    base_directory = _find_base_directory(paths, search_directories)
    matches: dict[str, list[str]] = {}
    if not base_directory or any(get_suffix(path) not in KNOWN_IMAGE_SUFFIXES for path in paths):
        matches = _index_short_names(layout, split_directories or layout.split_directories.values())
    if not base_directory and matches.keys().isdisjoint(paths):
        raise NotALabelFileError(
            f"{label_file}:{rows[0].line_number}: '{rows[0].path}' is not in {label_file.parent}, nor are the other "
            "listed files. Use paths relative to the label file."
        )
    if ambiguous := next((path for path in paths if len(matches.get(path, ())) > 1), None):
        raise ZooError(
            f"{label_file}: '{ambiguous}' matches several images: {format_truncated_list(matches[ambiguous])}. "
            "Use the full relative path."
        )
    prefix = layout.get_path_prefix(base_directory or search_directories[0])
    absolute_root = f"{layout.root.absolute().as_posix()}/"
    return [
        matches[path][0] if path in matches else posixpath.join(prefix, path).removeprefix(absolute_root)
        for path in paths
    ]


def _find_base_directory(paths: Sequence[str], directories: Iterable[Path]) -> Path | None:
    """The directory, or its `images` subdirectory, that contains the most of a sample of `paths`."""
    probes = paths[:: max(1, len(paths) // _PROBED_ROW_COUNT)]
    candidates = [candidate for directory in directories for candidate in (directory, directory / "images")]
    hit_counts = {candidate: sum((candidate / path).is_file() for path in probes) for candidate in candidates}
    best = max(hit_counts, key=hit_counts.__getitem__)
    return best if hit_counts[best] else None


def _index_short_names(layout: DirectoryLayout, directories: Iterable[Path]) -> dict[str, list[str]]:
    """Map each name that omits an image's directory or suffix to the images that it matches."""
    matches = defaultdict(list)
    for directory in directories:
        prefix = layout.get_path_prefix(directory)
        for path in layout.scan_images(directory).images:
            names = (path, prefix + path, path.rpartition("/")[2])
            for short_name in {*names, *(name.rpartition(".")[0] for name in names)}:
                matches[short_name].append(prefix + path)
    return dict(matches)
