"""Reads the JSON metadata that each export format embeds, without loading the weights."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from zoo.inference.backends import METADATA_KEY, NCNN_FILES, load_executorch_program, suppress_native_stderr
from zoo.inference.pt2 import Pt2Archive
from zoo.limits import MAX_METADATA_BYTES

# The field numbers of ModelProto.metadata_props and of an entry's key and value, and protobuf's wire types.
_ONNX_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2
_VARINT, _LENGTH_DELIMITED = 0, 2
_MAX_FIELD_COUNT = 10_000


def _read_onnx_metadata(path: Path) -> str:
    with path.open("rb") as file:
        for field_number, length in _iterate_protobuf_fields(file, path.stat().st_size):
            if field_number == _ONNX_METADATA_FIELD and length <= MAX_METADATA_BYTES:
                fields = _iterate_protobuf_fields(file, file.tell() + length)
                entry = {number: file.read(size) for number, size in fields}
                if entry.get(_KEY_FIELD) == METADATA_KEY.encode():
                    return entry[_VALUE_FIELD].decode()
    raise ValueError(f"it has no metadata key '{METADATA_KEY}'")


def _iterate_protobuf_fields(file: BinaryIO, end_offset: int) -> Iterator[tuple[int, int]]:
    """Yield the number and length of each length-delimited field, with `file` positioned at its content."""
    for _ in range(_MAX_FIELD_COUNT):
        if file.tell() >= end_offset:
            return
        (field_number, wire_type), value = divmod(_read_varint(file), 8), _read_varint(file)
        if wire_type == _VARINT:
            continue
        if wire_type != _LENGTH_DELIMITED or (next_offset := file.tell() + value) > end_offset:
            raise ValueError("it is truncated or is not an ONNX file")
        yield field_number, value
        file.seek(next_offset, os.SEEK_SET)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("it is truncated or is not an ONNX file")


def _read_pt2_metadata(path: Path) -> str:
    with Pt2Archive(path) as archive:
        return archive.read_member(f"extra/{METADATA_KEY}").decode()


def _read_executorch_metadata(path: Path) -> str:
    with suppress_native_stderr():  # It logs a warning for every method whose output is not a tensor.
        return load_executorch_program(path).load_method(METADATA_KEY).execute([])[0]


def _read_ncnn_metadata(path: Path) -> str:
    with ((path if path.is_dir() else path.parent) / NCNN_FILES.metadata).open(encoding="utf-8") as file:
        return file.read(MAX_METADATA_BYTES)


METADATA_READERS: dict[str, Callable[[Path], str]] = {
    "onnx": _read_onnx_metadata,
    "pt2": _read_pt2_metadata,
    "executorch": _read_executorch_metadata,
    "ncnn": _read_ncnn_metadata,
}
