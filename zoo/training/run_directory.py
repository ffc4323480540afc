"""The files of one run, and the checks that keep one run from overwriting another."""

import itertools
import json
import platform
from contextlib import ExitStack
from pathlib import Path

import torch
import yaml
from filelock import FileLock, Timeout

from zoo.config import Config
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.errors import ZooError
from zoo.filesystem import remove_temporary_files, write_file_atomically
from zoo.version import __version__

CONFIG_FILE = "config.yaml"
CHECKPOINT_FILE = "state.pt"
BEST_WEIGHTS_FILE = "best.safetensors"
LAST_WEIGHTS_FILE = "last.safetensors"
METRICS_FILE = "metrics.jsonl"
VERSIONS_FILE = "versions.jsonl"
TENSORBOARD_DIRECTORY = "tensorboard"
_TENSOR_FILES = (CHECKPOINT_FILE, BEST_WEIGHTS_FILE, LAST_WEIGHTS_FILE)
_RUN_ENTRIES = (CONFIG_FILE, *_TENSOR_FILES, METRICS_FILE, VERSIONS_FILE, TENSORBOARD_DIRECTORY)
_LAUNCHERS_FILE = ".launchers"
# Identifies a config.yaml that a run wrote, so it is part of the stored format.
_CONFIG_HEADER = "# Every setting of this run, as `zoo train` resolved it.\n"
# The loader workers of a killed run hold its lock until they detect that their parent has exited.
LOCK_TIMEOUT_SECONDS = 6
# A cluster's file server takes about 90 s to release the lock of a machine that has failed.
_CLUSTER_LOCK_TIMEOUT_SECONDS = 120


def choose_default_directory(name: str, resume: bool, distributed: DistributedContext) -> Path:
    """Return runs/NAME, or for a new run the first of runs/NAME, runs/NAME-2 and so on that does not exist."""
    candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    if not resume:
        return next(path for path in candidates if not path.exists() or is_torchrun_restart(path, distributed))
    first, second = itertools.islice(candidates, 2)
    if second.exists():
        raise ZooError(f"The run to resume is ambiguous: {first} or {second}. Specify the output directory.")
    return first


def is_torchrun_restart(path: Path, distributed: DistributedContext) -> bool:
    """Return whether the torchrun that started this job also started the run in `path`."""
    launchers_file = path / _LAUNCHERS_FILE
    return launchers_file.is_file() and not distributed.launcher_ids.isdisjoint(launchers_file.read_text().split())


def find_stored_config(path: Path) -> Path | None:
    """Return the directory's config.yaml, if a run wrote it."""
    file = path / CONFIG_FILE
    return file if file.is_file() and file.read_bytes().startswith(_CONFIG_HEADER.encode()) else None


class RunDirectory:
    """Only the main process calls its methods. Nothing is written before `initialize`."""

    def __init__(self, path: Path, resume: bool, distributed: DistributedContext = SINGLE_PROCESS) -> None:
        self.path, self._resume, self._launcher_ids = path, resume, distributed.launcher_ids
        is_cluster = distributed.world_size > distributed.local_world_size
        self._lock = FileLock(path / ".lock", _CLUSTER_LOCK_TIMEOUT_SECONDS if is_cluster else LOCK_TIMEOUT_SECONDS)
        self._exit_stack = ExitStack()
        self._has_checkpoint = False

    def find_checkpoint(self) -> Path | None:
        """Return the checkpoint to resume from, or None for a new run. Raises if the directory cannot be used."""
        if self.path.is_file():
            raise ZooError(f"The output directory {self.path} is a file.")
        if self._resume and self._list_run_entries():
            self._acquire_lock()
            self._has_checkpoint = (self.path / CHECKPOINT_FILE).exists()
        if self._has_checkpoint:
            return self.path / CHECKPOINT_FILE
        self._require_no_previous_run()
        return None

    def initialize(self, config: Config, start_step: int) -> None:
        """Lock the directory, and record the config and the library versions that train from `start_step`."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._acquire_lock()
        if not self._has_checkpoint:
            self._require_no_previous_run()  # Another run may have started here while this one indexed its data.
        remove_temporary_files(self.path, _RUN_ENTRIES)
        if self._launcher_ids:
            (self.path / _LAUNCHERS_FILE).write_text(" ".join(self._launcher_ids))
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        with write_file_atomically(self.path / CONFIG_FILE) as temporary_path:
            temporary_path.write_bytes((_CONFIG_HEADER + text).encode())
        versions = {"zoo": __version__, "torch": torch.__version__, "python": platform.python_version()}
        with (self.path / VERSIONS_FILE).open("a") as file:
            file.write(json.dumps({"step": start_step, **versions}) + "\n")

    def close(self) -> None:
        self._exit_stack.close()

    def _list_run_entries(self) -> list[str]:
        return [name for name in _RUN_ENTRIES if (self.path / name).exists()]

    def _acquire_lock(self) -> None:
        try:
            self._exit_stack.enter_context(self._lock)
        except Timeout:
            raise ZooError(
                f"{self.path} is locked by a running process. Stop that run, or choose another output directory."
            ) from None

    def _require_no_previous_run(self) -> None:
        entries = self._list_run_entries()
        # A run saves a checkpoint before any weights, so one that failed earlier has only its config and metrics.
        failed_before_saving = find_stored_config(self.path) and set(_TENSOR_FILES).isdisjoint(entries)
        if not entries or (self._resume and failed_before_saving):
            return
        can_resume = not self._resume and (failed_before_saving or CHECKPOINT_FILE in entries)
        advice = "Set the resume option to continue it, or choose"
        if not can_resume:
            advice = f"It has no {CHECKPOINT_FILE} to resume. Choose"
        raise ZooError(f"{self.path} contains a previous run ({entries[0]}). {advice} another output directory.")
