"""Random access to the rows of a memory-memory_map Arrow file."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from zoo.filesystem import get_file_version


class ArrowFile:
    def __init__(self, path: Path) -> None:
        self.path, self.version = path, get_file_version(path)
        self._start_rows = [0, *accumulate(map(len, self.batches))]

    def __len__(self) -> int:
        return self._start_rows[-1]

    @cached_property
    def batches(self) -> list[pa.RecordBatch]:
        with pa.memory_map(str(self.path)) as memory_map:
            return pa.ipc.open_file(memory_map).read_all().to_batches()

    def get_value(self, column: str, row: int) -> Any:
        return self._get_scalar(column, row).as_py()

    def get_byte_count(self, column: str, row: int) -> int:
        scalar = self._get_scalar(column, row)
        return scalar.as_buffer().size if scalar.is_valid else 0

    def _get_scalar(self, column: str, row: int) -> Any:
        batch_index = bisect_right(self._start_rows, row) - 1
        return self.batches[batch_index].column(column)[row - self._start_rows[batch_index]]

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the file again; pickling the batches would copy every image.
        return {name: value for name, value in self.__dict__.items() if name != "batches"}
