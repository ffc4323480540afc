"""Builds the samples of a split from its label file entries."""

from pathlib import Path

from zoo.data.class_names import normalize_class_name
from zoo.data.decode import UNSUPPORTED_SUFFIXES, get_suffix
from zoo.data.samples import FileStore, Samples, SkippedPath
from zoo.data.scan import UNSUPPORTED_FORMAT_REASON
from zoo.data.sources.label_file.class_ids import resolve_class_ids
from zoo.data.sources.label_file.index import LabelEntry, LabelIndex
from zoo.data.sources.layout import DirectoryLayout
from zoo.errors import ZooError


def load_listed_split(
    index: LabelIndex, entries: dict[str, LabelEntry], directory: Path | None, *, check_class_directories: bool
) -> Samples:
    """`entries` is the split's subset of `index`. Unlisted images under `directory` are reported as skipped."""
    layout = index.layout
    # Sorted, so that the row order of the label file does not affect any result.
    paths = sorted(path for path in entries if get_suffix(path) not in UNSUPPORTED_SUFFIXES)
    if not paths:
        raise ZooError(f"{next(iter(entries.values())).file}: every listed file has an {UNSUPPORTED_FORMAT_REASON}.")
    unsupported_paths = sorted(entries.keys() - set(paths))
    skipped = [SkippedPath(str(layout.root / path), UNSUPPORTED_FORMAT_REASON) for path in unsupported_paths]
    if directory:
        skipped += _find_unlisted_images(index, directory)

    labels = [entries[path].label or _infer_label(layout, path, entries[path]) for path in paths]
    first_entry = entries[paths[0]]
    if first_entry.label and all(map(str.isdecimal, set(labels))) and not index.options.classes:
        labels = resolve_class_ids(labels, first_entry.file, index)
    if check_class_directories:
        _check_class_directories(layout, paths, labels, entries)
    groups = [entries[path].group for path in paths]
    return Samples.from_class_names(FileStore(layout.root, paths), labels, skipped, groups if all(groups) else ())


def _find_unlisted_images(index: LabelIndex, directory: Path) -> list[SkippedPath]:
    prefix = index.layout.get_path_prefix(directory)
    return [
        SkippedPath(str(directory / path), "not listed in a label file")
        for path in index.layout.scan_images(directory).images
        if prefix + path not in index.entries
    ]


def _infer_label(layout: DirectoryLayout, path: str, entry: LabelEntry) -> str:
    if (label := layout.get_class_directory(path)) is None or path.startswith("/"):
        raise ZooError(f"{entry.location}: {path} has no label and is not in a class directory. Add a 'label' column.")
    return label


def _check_class_directories(
    layout: DirectoryLayout, paths: list[str], labels: list[str], entries: dict[str, LabelEntry]
) -> None:
    """Reject an image in another class's directory. A directory that matches no label, such as `part1`, is no class."""
    directories = map(layout.get_class_directory, paths)
    example_paths = dict(zip(zip(directories, labels, strict=True), paths, strict=True))
    class_names = {normalize_class_name(label) for _, label in example_paths}
    for (directory, label), path in example_paths.items():
        if (
            directory
            and normalize_class_name(directory) in class_names
            and normalize_class_name(directory) != normalize_class_name(label)
        ):
            raise ZooError(
                f"{entries[path].location}: {path} has the label '{label}' but is in the class directory "
                f"'{directory}'. To use the file's labels, pass the file as the dataset path. "
                "To use the directory names, move the file out of the dataset."
            )
