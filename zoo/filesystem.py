"""Stored files: the cache directory, format versions and migrations, the overwrite rule, and atomic writes."""

import json
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from zoo.errors import ZooError
from zoo.termination import unwind_on_termination

type Migrations = Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]
"""For each old version N of a format, the function that converts its JSON fields to those of version N + 1."""


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "zoo"
    return Path(os.environ.get("ZOO_CACHE") or default).expanduser()


def get_file_version(path: Path) -> str:
    """A string that changes whenever the file does, even if its size and modification time are preserved."""
    status = path.stat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def parse_versioned_json[Schema: BaseModel](
    schema: type[Schema], text: str | bytes, current_version: int, path: object, migrations: Migrations | None = None
) -> Schema:
    """Parse a stored file's JSON metadata, migrate it to `current_version` and validate it against `schema`.

    `path` names the file in the `ZooError` that invalid metadata or a newer `format_version` raises.
    """
    try:
        fields = json.loads(text)
        if (stored_version := fields["format_version"]) <= current_version:
            for version in range(stored_version, current_version):
                fields = (migrations or {})[version](fields) | {"format_version": version + 1}
            return schema.model_validate(fields)
    except ValidationError as error:
        raise ZooError(f"{path} is corrupt: its metadata is not valid ({_format_validation_error(error)}).") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ZooError(f"{path} is corrupt: its metadata is not valid. Restore it from a backup.") from None
    raise ZooError(
        f"{path} has format version {stored_version}, and this zoo reads up to {current_version}. Upgrade zoo."
    )


def _format_validation_error(error: ValidationError) -> str:
    detail = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, "))))


def require_replaceable(
    path: Path,
    description: str = "",
    is_earlier_output: Callable[[Path], bool] | None = None,
    is_directory: bool = False,
) -> None:
    """Raise unless writing to `path` loses nothing: it is unused, an empty file, or an earlier output of this kind.

    A symbolic link stands for its target. `is_earlier_output` parses the path in bounded memory, and `description`
    names what it accepts. Without it, no content may be overwritten.
    """
    if (status := _get_output_status(path)) is None:
        return
    if stat.S_ISDIR(status.st_mode) == is_directory:
        if not is_directory and not status.st_size:
            return
        with suppress(Exception):  # A file that its parser rejects, with any exception, is not an earlier output.
            if is_earlier_output and is_earlier_output(path):
                return
    reason = f" and is not {description}" if description else ""
    raise ZooError(f"{path} exists{reason}. Choose another output path, or delete it.")


def starts_with(path: Path, prefix: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(prefix)) == prefix


def _get_output_status(path: Path) -> os.stat_result | None:
    """None if `path` is unused. Raises for a special file, which a rename would replace."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise ZooError(f"{path} is a device, a pipe or a socket. Choose a regular file as the output path.")
    return status


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, or its link target, when the block exits without an exception."""
    target_path, temporary_path = _prepare_paths(path)
    with unwind_on_termination():
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
        except OSError as error:
            if error.errno and error.filename in (None, str(temporary_path)):  # ENOSPC carries no filename.
                error.filename = str(path)
            raise
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path`, unless another process creates `path` first."""
    target_path, temporary_path = _prepare_paths(path)
    with unwind_on_termination():
        try:
            temporary_path.mkdir()
            yield temporary_path
            try:
                temporary_path.rename(target_path)
            except OSError:
                if not target_path.is_dir():
                    raise
        finally:
            shutil.rmtree(temporary_path, ignore_errors=True)


def remove_temporary_files(directory: Path, names: Iterable[str]) -> None:
    """Delete the partial writes of `names` that a killed process left. The caller must be the only writer."""
    for name in names:
        for temporary_path in directory.glob(f".{name}.*.part"):
            temporary_path.unlink()


def _prepare_paths(path: Path) -> tuple[Path, Path]:
    """Return the path to replace, and a temporary path on the same file system."""
    _get_output_status(path)
    target_path = path.resolve() if path.is_symlink() else path
    target_path.parent.mkdir(parents=True, exist_ok=True)
    return target_path, target_path.with_name(f".{target_path.name}.{uuid.uuid4().hex[:8]}.part")
