"""The number, start-up and output buffers of DataLoader worker processes."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator, Iterable

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

# Python's default on Linux would import torch and copy the index for each worker, and rerun the user's script.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
PREFETCH_FACTOR = 2
MAX_WORKER_COUNT = 32


def count_loader_cores(device: torch.device, is_cached: bool, core_count: int) -> int:
    if device.type == "cpu":
        # Approximately the fraction of a CPU run that is loading. Below one core, loading runs between steps.
        return core_count // (12 if is_cached else 4)
    return min(core_count - 1, 8 if is_cached else MAX_WORKER_COUNT)


def iterate_in_workers[Item](
    dataset: Dataset[Item], keys: Iterable[object], worker_count: int, pin_memory: bool = False
) -> Generator[Item, None, None]:
    """Yield `dataset[key]` for each key, in order."""
    yield from DataLoader(
        dataset,
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        collate_fn=_return_unchanged,  # The default would move each small array to shared memory.
        pin_memory=pin_memory,
        generator=torch.Generator(),  # DataLoader draws an unused seed, which must not advance the global RNG.
        worker_init_fn=initialize_worker,
        prefetch_factor=PREFETCH_FACTOR if worker_count else None,
        multiprocessing_context=START_METHOD if worker_count else None,
    )


def initialize_worker(_worker_id: int) -> None:
    # The garbage collector writes to each object that it visits, so a forked worker would copy them all.
    gc.freeze()
    # Ctrl-C and a scheduler's SIGTERM reach every process. A worker's exit would abort the run before it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_with_parent, daemon=True).start()


def allocate_output_tensor(shape: tuple[int, ...]) -> Tensor:
    """Return an uninitialized uint8 tensor. In a worker it is in shared memory, which saves a copy per batch."""
    tensor = torch.empty(shape, dtype=torch.uint8)
    if get_worker_info():
        # Private, but the public `share_memory_` copies the tensor. `default_collate` allocates in the same way.
        tensor.set_(torch.UntypedStorage._new_shared(tensor.numel()), 0, tensor.shape, tensor.stride())
    return tensor


def _return_unchanged[Item](item: Item) -> Item:
    return item


def _exit_with_parent() -> None:
    """Exit when the parent sends SIGTERM or exits: a forked worker holds the run's lock and its sockets."""
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive():
        if (signal_info := signal.sigtimedwait({signal.SIGTERM}, 0.2)) and signal_info.si_pid == parent.pid:
            break
    os._exit(0)
