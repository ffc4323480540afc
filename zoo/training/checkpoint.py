"""state.pt, which holds everything that resuming needs as tensors and plain values, and the run's weight files."""

import io
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, NonNegativeInt
from torch import nn

from zoo.data.fingerprint import Fingerprint
from zoo.errors import ZooError
from zoo.evaluation import Summary
from zoo.filesystem import Migrations, parse_versioned_json, write_file_atomically
from zoo.models import Network
from zoo.training.kernel_selection import KernelChoice
from zoo.training.metrics_logger import MetricsLogger
from zoo.training.run_directory import BEST_WEIGHTS_FILE, CHECKPOINT_FILE, LAST_WEIGHTS_FILE
from zoo.weights import ModelMetadata, save_weights, serialization
from zoo.weights.safe_pickle import read_pickle

FORMAT_VERSION = 2
_STATE_KEY = "zoo"


def _migrate_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    description = serialization.MIGRATIONS[1](fields["description"]) | {"format_version": 2}
    return fields | {"description": description, "kernels": None, "teacher": None}


MIGRATIONS: Migrations = {1: _migrate_version_1}


class _StoredModel(BaseModel):
    """The field names are the file format: changing one requires a new `FORMAT_VERSION` and a migration."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Score(_StoredModel):
    """The validation result after `epoch`, counted from 1."""

    epoch: int
    summary: Summary

    @property
    def top1(self) -> float:
        return self.summary.top1

    @property
    def top5(self) -> float | None:
        return self.summary.top5

    @property
    def loss(self) -> float:
        return self.summary.loss

    def is_better_than(self, other: "Score") -> bool:
        return (self.top1, -self.loss) > (other.top1, -other.loss)


class TrainerState(_StoredModel):
    """The run's inputs and its progress."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    """The resolved config, by dotted key."""
    description: ModelMetadata
    teacher: ModelMetadata | None
    """Rebuilds a teacher that came from a weight file, so that resuming does not read the file."""
    data: dict[str, Fingerprint]
    """By split name."""
    precision: str
    device_type: str
    processes: int
    compute_threads: int
    kernels: KernelChoice | None

    step: NonNegativeInt = 0
    """The number of completed steps. It and the seed determine the batch, augmentation, learning rate and size."""
    best: Score | None = None
    last: Score | None = None
    unreported_losses: list[float] = []
    """The losses of the steps since the last `train` row of metrics.jsonl."""
    metrics_bytes: NonNegativeInt = 0
    """The size of metrics.jsonl. Later rows belong to steps that a resumed run repeats."""

    def get_progress_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("step", "best", "last", "unreported_losses", "metrics_bytes")}


@dataclass(frozen=True)
class Checkpoint:
    state: TrainerState
    state_dicts: dict[str, Any]
    """The result of `TrainStep.state_dict`."""


class Checkpointer:
    """Saves checkpoints and weight files. Only the main process has a `metrics_logger`, and only it writes."""

    def __init__(
        self, directory: Path, state: TrainerState, interval_minutes: float, metrics_logger: MetricsLogger | None
    ) -> None:
        self.directory = directory
        self._initial_state = state
        self._interval_seconds = 60 * interval_minutes
        self._metrics_logger = metrics_logger
        self._last_save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_save_time > self._interval_seconds

    def save(
        self, state_dicts: dict[str, Any], step_count: int, best: Score | None, last: Score | None, losses: list[float]
    ) -> None:
        if self._metrics_logger:
            progress = {"step": step_count, "best": best, "last": last, "unreported_losses": losses}
            state = self._initial_state.model_copy(update=progress | {"metrics_bytes": self._metrics_logger.sync()})
            save_checkpoint(self.directory / CHECKPOINT_FILE, Checkpoint(state, state_dicts))
        self._last_save_time = time.monotonic()

    def save_model(self, model: nn.Module, is_best: bool) -> None:
        assert isinstance(model, Network)
        if self._metrics_logger:
            for name in (LAST_WEIGHTS_FILE, BEST_WEIGHTS_FILE) if is_best else (LAST_WEIGHTS_FILE,):
                save_weights(self.directory / name, model, self._initial_state.description)


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    # Serialize to memory, so that a full disk raises OSError and not a RuntimeError from torch's archive writer.
    buffer = io.BytesIO()
    torch.save({_STATE_KEY: json.dumps(checkpoint.state.model_dump()), **checkpoint.state_dicts}, buffer)
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def load_checkpoint(path: Path) -> Checkpoint:
    advice = "Restore it from a backup, or start a new run in another output directory."
    state_dicts = read_pickle(path.read_bytes(), path, advice)
    if not isinstance(state_dicts, dict) or _STATE_KEY not in state_dicts:
        raise ZooError(f"{path} is not a zoo training checkpoint. {advice}")
    state = parse_versioned_json(TrainerState, state_dicts.pop(_STATE_KEY), FORMAT_VERSION, path, MIGRATIONS)
    if not all(tensor.isfinite().all() for tensor in state_dicts["model"].values()):
        raise ZooError(f"{path} contains NaN or infinite weights. {advice}")
    return Checkpoint(state, state_dicts)
