"""metrics.jsonl, and the TensorBoard scalars that mirror it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from zoo.training.run_directory import METRICS_FILE, TENSORBOARD_DIRECTORY


class MetricsLogger:
    def __init__(self, directory: Path, retained_bytes: int) -> None:
        """Rows after `retained_bytes` are dropped, because the resumed run repeats their steps."""
        from torch.utils.tensorboard import SummaryWriter  # Slow to import, and only training needs it.

        self._file = (directory / METRICS_FILE).open("a+b", buffering=0)
        self._file.seek(0)
        content = self._file.read(retained_bytes)
        complete_rows = content[: content.rfind(b"\n") + 1]
        self._file.truncate(len(complete_rows))
        # A killed run's event file may have too few steps or too many, so it is rebuilt.
        for event_file in (directory / TENSORBOARD_DIRECTORY).glob("events.out.tfevents.*"):
            event_file.unlink()
        self._writer = SummaryWriter(str(directory / TENSORBOARD_DIRECTORY), purge_step=0, max_queue=1000)
        for row in complete_rows.splitlines():
            self._write_scalars(**json.loads(row))

    def log_metrics(self, kind: str, step: int, epoch: int, values: Mapping[str, float | None]) -> None:
        row = json.dumps({"kind": kind, "step": step, "epoch": epoch, **values}).encode() + b"\n"
        while row:  # On a full disk the first write is partial, and the next one raises.
            row = row[self._file.write(row) :]
        self._write_scalars(kind, step, epoch, **values)

    def sync(self) -> int:
        """Flush metrics.jsonl to disk, and return its size in bytes."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        self._writer.close()

    def _write_scalars(self, kind: str, step: int, epoch: int, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self._writer.add_scalar(f"{kind}/{name}", value, step)
