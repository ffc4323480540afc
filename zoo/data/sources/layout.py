"""Locates the split directories and candidate label files of a dataset of image files. No label file is parsed here."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from zoo.data.scan import ScanResult, has_images, list_files, list_subdirectories, scan_images
from zoo.data.split_names import UNSPLIT, find_split_in_name, is_label_file_name, parse_split_name
from zoo.errors import ZooError, format_truncated_list

logger = logging.getLogger(__name__)

LABEL_FILE_SUFFIXES = ("csv", "tsv", "txt", "lst")
_KAGGLE_IMAGENET_SUBPATH = ("ILSVRC", "Data", "CLS-LOC")


@dataclass(frozen=True)
class DirectoryLayout:
    root: Path
    split_directories: dict[str, Path]
    """The directory of each split, or `root` under the key `UNSPLIT`."""
    label_file_candidates: list[Path]
    selected_split: str | None = None
    """Set if the dataset path is the directory of this split. `root` is then its parent."""
    scan_images: Callable[[Path], ScanResult] = field(default_factory=lambda: cache(scan_images))
    """Cached per dataset, because several steps need the same directory's images."""

    def get_path_prefix(self, directory: Path) -> str:
        """The prefix that converts a path relative to `directory` into a path relative to `root`."""
        path = directory.relative_to(self.root) if directory.is_relative_to(self.root) else directory.absolute()
        return "" if path == Path() else f"{path.as_posix()}/"

    def get_class_directory(self, image_path: str) -> str | None:
        """The first directory of a path relative to `root`, after any `images` and split directories."""
        has_splits = UNSPLIT not in self.split_directories
        for name in image_path.split("/")[:-1]:
            if name not in ("images", "") and not (has_splits and parse_split_name(name)):
                return name
        return None


def find_data_root(path: Path) -> Path:
    """`path` itself, except for Kaggle's ImageNet, whose data is in a fixed subdirectory."""
    nested = path.joinpath(*_KAGGLE_IMAGENET_SUBPATH)
    return nested if nested.is_dir() else path


def find_layout(path: Path) -> DirectoryLayout:
    """`path` is a label file, a dataset's root directory or the directory of one split."""
    if path.is_file():
        root = path.parent.parent if parse_split_name(path.parent.name) else path.parent
        return DirectoryLayout(root, _match_split_names(root) or {UNSPLIT: root}, [path])
    path = find_data_root(path)
    directories = _find_split_directories(path)
    if not directories and (split := parse_split_name(path.resolve().name)):
        return _find_single_split_layout(path if parse_split_name(path.name) else path.resolve(), split)
    candidates = [file for directory in (path, *directories.values()) for file in _list_label_files(directory)]
    return DirectoryLayout(path, directories or {UNSPLIT: path}, candidates + _list_kaggle_label_files(path))


def _find_single_split_layout(directory: Path, split: str) -> DirectoryLayout:
    """The parent directory may hold this split's labels, and the train labels that define its class ids."""
    root = directory.parent
    siblings = _match_split_names(root)
    candidates = [
        file
        for file in _list_label_files(root) + _list_kaggle_label_files(root)
        if is_label_file_name(file.stem) and (find_split_in_name(file.stem) in (split, "train") or len(siblings) > 1)
    ]
    directories = siblings | {split: _unwrap_directory(directory)}
    return DirectoryLayout(root, directories, candidates + _list_label_files(directory), selected_split=split)


def _match_split_names(root: Path) -> dict[str, Path]:
    """The subdirectories that are named as splits, without validation."""
    return {split: path for path in list_subdirectories(root) if (split := parse_split_name(path.name))}


def _find_split_directories(root: Path) -> dict[str, Path]:
    """Return an empty mapping if the subdirectories are classes, one of which may be named `train`."""
    subdirectories = list_subdirectories(root)
    matches = {path: split for path in subdirectories if (split := parse_split_name(path.name))}
    # Names such as `pets_train` count only if they identify more splits than the exact names do.
    partial_matches = {
        path: split for path in subdirectories if (split := find_split_in_name(path.name)) and list_subdirectories(path)
    }
    if len(set(partial_matches.values())) > max(1, len(matches)):
        matches = partial_matches
    if not matches:
        return {}
    unmatched = [path for path in subdirectories if path not in matches and has_images(path)]
    if unmatched and not any(map(list_subdirectories, matches)):
        has_label_files = bool(_list_label_files(root) or _list_kaggle_label_files(root))
        if not has_label_files:
            return {}
    _validate_split_directories(matches, unmatched)
    if unmatched:
        logger.warning("Ignoring directories not named train, val or test: %s", format_truncated_list(unmatched))
    return {split: _unwrap_directory(path) for path, split in matches.items()}


def _validate_split_directories(matches: dict[Path, str], unmatched: list[Path]) -> None:
    if unmatched and len(matches) == 1:
        raise ZooError(
            f"{next(iter(matches))} could be a split or a class, because its siblings are not named as splits: "
            f"{format_truncated_list(path.name for path in unmatched)}. If it is a split, use it as the dataset path "
            "or rename the siblings to val and test. If it is a class, rename it."
        )
    first_paths: dict[str, Path] = {}
    for path, split in matches.items():
        if first_paths.setdefault(split, path) != path:
            raise ZooError(f"{first_paths[split]} and {path} are both the {split} split. Rename one.")
    if len({path.resolve() for path in matches}) < len(matches):
        raise ZooError(f"Two of {format_truncated_list(matches)} resolve to the same directory. Remove one symlink.")


def _unwrap_directory(directory: Path) -> Path:
    """Archives often unpack to `train/train`."""
    inner = directory / directory.name
    return inner if inner.is_dir() and list_subdirectories(directory) == [inner] else directory


def _list_label_files(directory: Path, suffixes: tuple[str, ...] = LABEL_FILE_SUFFIXES) -> list[Path]:
    """Excludes Kaggle's sample submissions, and its ImageNet train solution, which covers only some images."""
    files = list_files(directory, suffixes)
    return [file for file in files if not (file.name.startswith("LOC_train") or "submission" in file.name.lower())]


def _list_kaggle_label_files(root: Path) -> list[Path]:
    """Kaggle's ImageNet stores its label files three levels above the split directories."""
    resolved = root.resolve()
    return _list_label_files(resolved.parents[2], ("csv",)) if resolved.parts[-3:] == _KAGGLE_IMAGENET_SUBPATH else []
