"""Lists directories and the images under them, ignoring hidden and system files."""

import os
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

from zoo.data.decode import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, get_suffix, has_image_header
from zoo.data.samples import SkippedPath, log_skipped_paths
from zoo.errors import ZooError

_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
HEAT_MAP_SUFFIX = ".heat.png"
UNSUPPORTED_FORMAT_REASON = "unsupported image format; convert to JPEG or PNG"


@dataclass
class ScanResult:
    images: list[str] = field(default_factory=list)
    """Sorted paths relative to the scanned directory, with forward slashes."""
    skipped: list[SkippedPath] = field(default_factory=list)


def list_subdirectories(directory: Path) -> list[Path]:
    return [Path(entry) for entry in _list_entries(directory) if _is_directory(entry)]


def list_files(directory: Path, suffixes: Container[str]) -> list[Path]:
    return [Path(entry) for entry in _list_entries(directory) if get_suffix(entry.name) in suffixes and entry.is_file()]


def list_class_directory_names(directory: Path) -> list[str]:
    """The names of the subdirectories that contain images, or an empty list if there are fewer than two."""
    names = [path.name for path in list_subdirectories(directory) if has_images(path)]
    return names if len(names) > 1 else []


def has_images(directory: Path) -> bool:
    return bool(scan_images(directory, stop_at_first=True).images)


def scan_images(directory: Path, stop_at_first: bool = False) -> ScanResult:
    """Each physical directory is visited once, so a symlink can neither loop nor add an image to a second class."""
    result = ScanResult()
    ancestors = {*directory.absolute().parents, *directory.resolve().parents} - {directory.resolve()}
    visited = {_get_file_id(ancestor) for ancestor in ancestors} - {_get_file_id(directory)}
    pending_directories, pending_symlinks = [""], deque[str]()
    while (pending_directories or pending_symlinks) and not (stop_at_first and result.images):
        # Symlinks are visited last, so that a directory that is also reachable directly keeps its own name.
        prefix = pending_directories.pop() if pending_directories else pending_symlinks.popleft()
        if (file_id := _get_file_id(directory / prefix)) in visited:
            result.skipped.append(SkippedPath(str(directory / prefix), "symlink to an ancestor or a visited directory"))
            continue
        visited.add(file_id)
        for entry in _list_entries(directory / prefix):
            if _is_directory(entry):
                (pending_symlinks if entry.is_symlink() else pending_directories).append(f"{prefix}{entry.name}/")
            elif (suffix := get_suffix(entry.name)) in IMAGE_SUFFIXES:
                result.images.append(prefix + entry.name)
            elif suffix in UNSUPPORTED_SUFFIXES:
                result.skipped.append(SkippedPath(entry.path, UNSUPPORTED_FORMAT_REASON))
            elif entry.is_symlink() and not Path(entry).exists():
                result.skipped.append(SkippedPath(entry.path, "broken symlink"))
            elif not suffix.isalnum() and entry.is_file() and has_image_header(Path(entry)):
                result.images.append(prefix + entry.name)  # Such as `photo` or `photo.jpg?w=640`.
    result.images.sort()
    return result


def find_images(paths: list[Path]) -> list[Path]:
    """Expand each directory to the images under it. Files are returned whatever their suffix."""
    image_paths = []
    for path in paths:
        if not path.exists():
            raise ZooError(f"{path} does not exist. Expected an image file or a directory.")
        if not path.is_dir():
            image_paths.append(path)
            continue
        result = scan_images(path)
        log_skipped_paths(result.skipped)
        if not result.images:
            raise ZooError(f"{path} contains no images in a supported format.")
        image_paths += [path / name for name in result.images]
    return image_paths


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return sorted((entry for entry in entries if not _is_ignored(entry.name)), key=lambda entry: entry.name)


def _is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith(HEAT_MAP_SUFFIX) or name.lower() in _SYSTEM_NAMES


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A symlink to itself.
        return False


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
