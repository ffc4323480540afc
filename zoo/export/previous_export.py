"""Recognizes the output of an earlier export, which is the only thing that an export may overwrite."""

import json
from pathlib import Path

from zoo.inference.backends import NCNN_FILES
from zoo.inference.exported import detect_export_format, read_export_metadata
from zoo.limits import MAX_METADATA_BYTES

SAFETENSORS_EXPORT_METADATA = {"origin": "written by zoo export"}
"""Distinguishes an exported weight file from a training run's."""


def is_export_file(path: Path) -> bool:
    if (file_format := detect_export_format(path)) is None:
        return _is_safetensors_export(path)
    return file_format != "ncnn" and bool(read_export_metadata(path, file_format))


def is_export_directory(path: Path) -> bool:
    """An empty directory qualifies too. The working directory does not, because it would be deleted."""
    entries = {entry.name: entry.is_file() for entry in path.iterdir()}
    if path.samefile(Path.cwd()):
        return False
    return not entries or (entries == dict.fromkeys(NCNN_FILES, True) and bool(read_export_metadata(path, "ncnn")))


def _is_safetensors_export(path: Path) -> bool:
    with path.open("rb") as file:  # safe_open would map the whole file.
        header_length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_length)) if header_length <= MAX_METADATA_BYTES else {}
    return SAFETENSORS_EXPORT_METADATA.items() <= header.get("__metadata__", {}).items()
