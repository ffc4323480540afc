"""Times several implementations in turn, each in its own process."""

import atexit
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, Self

import torch

from zoo.data.workers import START_METHOD
from zoo.device import tune_process

type Workload = Callable[[], object]

_CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_CONTEXT.set_forkserver_preload(["torch", "torchvision", "zoo.training.api"])


class BenchmarkWorker:
    """`prepare` runs in a new process, and returns the workload to time. The constructor does not wait for it."""

    def __init__(self, prepare: Callable[[], Workload]) -> None:
        self._pipe, child_pipe = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve_requests, args=(prepare, child_pipe))  # type: ignore[attr-defined]
        self._process.start()
        child_pipe.close()
        atexit.register(self._process.kill)  # After an error, Python would wait for it forever.
        self._is_ready = False

    def wait_until_ready(self) -> Self:
        self._is_ready = self._is_ready or self._pipe.recv()
        return self

    def measure(self, function: Callable[[Workload], float]) -> float:
        self.wait_until_ready()._pipe.send(function)
        return self._pipe.recv()

    def close(self) -> None:
        self.wait_until_ready()._pipe.send(None)
        self._process.join()


def measure_median_seconds(workers: Sequence[BenchmarkWorker], round_count: int) -> list[float]:
    """Alternating between the workers spreads a shared machine's drift over all of them."""
    for worker in workers:
        worker.wait_until_ready()
    durations = [[worker.measure(_measure_seconds) for worker in workers] for _ in range(round_count)]
    return [statistics.median(column) for column in zip(*durations, strict=True)]


def time_module(*module_and_arguments: object) -> tuple[float, str]:
    """Run `python -m`, and return its duration in seconds and its standard output."""
    start_time = time.perf_counter()
    result = subprocess.run([sys.executable, "-m", *map(str, module_and_arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{result.args} failed:\n{result.stderr}")
    return time.perf_counter() - start_time, result.stdout


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells: Any) -> None:
    texts = (f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def _serve_requests(prepare: Callable[[], Workload], pipe: Connection) -> None:
    tune_process()  # Baselines get the allocator settings too.
    multiprocessing.set_start_method(START_METHOD, force=True)  # Their loader workers start as quickly as zoo's.
    workload = prepare()
    for _ in range(2):
        _measure_seconds(workload)
    pipe.send(True)
    while function := pipe.recv():
        pipe.send(function(workload))


def _measure_seconds(workload: Workload) -> float:
    start_time = time.perf_counter()
    workload()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time
