"""Loads the labels and images of one split's Parquet shards.

Parquet is read one row group at a time, which is too slow for shuffled access. Each shard's images are therefore
copied once into an Arrow file in the cache, and memory-mapped from there.
"""

import hashlib
import json
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from zoo.data.samples import Samples
from zoo.data.sources.arrow_file import ArrowFile
from zoo.data.sources.columns import LABEL_COLUMNS, find_column, normalize_header
from zoo.data.sources.split_columns import is_split_column
from zoo.errors import ZooError, format_truncated_list
from zoo.filesystem import get_cache_directory, get_file_version, write_file_atomically

_ROWS_PER_BATCH = 256
_SAMPLED_VALUE_COUNT = 32


class ParquetStore:
    def __init__(self, shards: Sequence[Path], cache_files: Sequence[ArrowFile]) -> None:
        self._shards, self._cache_files = shards, cache_files
        self._start_rows = [0, *accumulate(map(len, cache_files))]

    def get_name(self, row: int) -> str:
        shard_index, offset = self._locate_row(row)
        return f"{self._shards[shard_index].name}#{offset}"

    def get_location(self, row: int) -> str:
        shard_index, _ = self._locate_row(row)
        return str(self._shards[shard_index].with_name(self.get_name(row)))

    def get_source(self, row: int) -> bytes:
        shard_index, offset = self._locate_row(row)
        return self._cache_files[shard_index].get_value("image", offset) or b""

    def get_byte_count(self, row: int) -> int:
        shard_index, offset = self._locate_row(row)
        return self._cache_files[shard_index].get_byte_count("image", offset)

    def get_version(self, row: int) -> str:
        shard_index, _ = self._locate_row(row)
        return self._cache_files[shard_index].version

    def _locate_row(self, row: int) -> tuple[int, int]:
        shard_index = bisect_right(self._start_rows, row) - 1
        return shard_index, int(row - self._start_rows[shard_index])


def load_shards(shards: Sequence[Path], group_column: str | None) -> Samples:
    labels: list[str] = []
    groups: list[str] = []
    cache_files, class_lists = [], set()
    split_values: dict[str, set[str]] = defaultdict(set)
    for path in shards:
        try:
            with pq.ParquetFile(path) as parquet:
                column = _find_label_column(path, parquet)
                class_lists.add(class_names := _read_class_names(parquet.schema_arrow, column))
                labels += _parse_labels(path, parquet.read([column]).column(0).to_pylist(), class_names)
                for header, values in _sample_column_values(parquet, column):
                    split_values[header].update(values)
                groups += _read_groups(path, parquet, group_column) if group_column else []
                cache_files.append(ArrowFile(_cache_images(path, parquet)))
        except pa.ArrowException as error:
            raise ZooError(f"{path} is not a readable Parquet file: {error}") from None
    for header, distinct_values in split_values.items():
        if len(distinct_values) > 1 and is_split_column(normalize_header(header), distinct_values):
            raise ZooError(
                f"{format_truncated_list(shards)} has several values in its '{header}' column. "
                "Save one file per split, such as train.parquet, or rename the column if it assigns no splits."
            )
    if not labels:
        raise ZooError(f"{format_truncated_list(shards)} has no rows.")
    if len(class_lists) > 1 and () in class_lists:
        raise ZooError(
            f"Only some of {format_truncated_list(shards)} have class names in their metadata. "
            "Export all shards with the same schema."
        )
    return Samples.from_class_names(ParquetStore(shards, cache_files), labels, groups=groups)


def _find_label_column(path: Path, parquet: pq.ParquetFile) -> str:
    columns = {normalize_header(name): name for name in parquet.schema_arrow.names}
    for name in (*LABEL_COLUMNS, "finelabel"):
        if name in columns:
            return columns[name]
    raise ZooError(f"{path} has no 'label' column. Its columns are: {format_truncated_list(columns.values())}.")


def _sample_column_values(parquet: pq.ParquetFile, label_column: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the first distinct values of each column that could hold splits."""
    for field in parquet.schema_arrow:
        if field.name != label_column and not pa.types.is_nested(field.type) and not _is_binary_type(field.type):
            values = parquet.read([field.name]).column(0).drop_null().unique()[:_SAMPLED_VALUE_COUNT]
            yield field.name, list(map(str, values.to_pylist()))


def _read_groups(path: Path, parquet: pq.ParquetFile, group_column: str) -> list[str]:
    names = parquet.schema_arrow.names
    if (index := find_column(names, group_column)) is None:
        raise ZooError(f"data.group_column is '{group_column}', but {path} has: {format_truncated_list(names)}.")
    values = parquet.read([names[index]]).column(0).to_pylist()
    if None in values:
        raise ZooError(f"{path}, row {values.index(None)}: the field of data.group_column is empty.")
    return list(map(str, values))


def _read_class_names(schema: pa.Schema, column: str) -> tuple[str, ...]:
    """The names of a Hugging Face `ClassLabel` column, or an empty tuple."""
    try:
        return tuple(json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"])
    except (KeyError, TypeError, ValueError):
        return ()


def _parse_labels(path: Path, values: list[object], class_names: tuple[str, ...]) -> Iterator[str]:
    id_limit = len(class_names) or float("inf")
    for row, value in enumerate(values):
        if isinstance(value, str) and value.strip():
            yield value
        elif isinstance(value, int | float) and 0 <= value < id_limit and value % 1 == 0:
            yield class_names[int(value)] if class_names else str(int(value))
        else:
            raise ZooError(f"{path}, row {row}: the label is {value!r}; expected a class name or a valid class id.")


def _cache_images(path: Path, parquet: pq.ParquetFile) -> Path:
    """Return the path of an Arrow file with the shard's images, and write it if it is missing or stale."""
    directory = get_cache_directory() / "parquet" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    cache_path = directory / f"v1-{get_file_version(path)}.arrow"
    if cache_path.exists():
        return cache_path
    column = _find_image_column(path, parquet.schema_arrow)
    schema = pa.schema([("image", pa.large_binary())])
    with write_file_atomically(cache_path) as temporary_path, pa.ipc.new_file(str(temporary_path), schema) as writer:
        for batch in parquet.iter_batches(_ROWS_PER_BATCH, columns=[column]):
            images = batch.column(0)
            if pa.types.is_struct(images.type):
                images = images.field("bytes")
            writer.write_batch(pa.record_batch([images.cast(pa.large_binary())], schema=schema))
    for stale_path in set(directory.glob("*.arrow")) - {cache_path}:
        stale_path.unlink(missing_ok=True)
    return cache_path


def _find_image_column(path: Path, schema: pa.Schema) -> str:
    columns = [field.name for field in schema if _is_binary_type(field.type)]
    if "image" in columns:
        return "image"
    if len(columns) != 1:
        raise ZooError(
            f"{path} must have exactly one binary column, or a binary column named 'image'. "
            f"Its columns are: {format_truncated_list(schema.names)}."
        )
    return columns[0]


def _is_binary_type(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return data_type.get_field_index("bytes") >= 0
    return pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type)
