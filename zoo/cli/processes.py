"""Running a command as one of several processes, and starting them."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from zoo.device import count_usable_cores, resolve_device
from zoo.distributed import DistributedContext, init_distributed
from zoo.errors import PeerProcessError, ZooError


@contextmanager
def init_distributed_output() -> Iterator[DistributedContext]:
    """Join the torchrun job, if any, with output only from the main process. Tracebacks are shown for all."""
    with init_distributed() as distributed:
        if distributed.is_main_process:
            yield distributed
            return
        with Path(os.devnull).open("w", errors="ignore") as devnull, redirect_stdout(devnull), redirect_stderr(devnull):
            try:
                yield distributed
            except ZooError:
                sys.exit(2)


def parse_process_count(processes: str) -> int:
    if processes == "gpus":
        if not torch.cuda.is_available():
            raise ZooError("--processes gpus finds no CUDA device on this machine. Omit it, or give a number.")
        for index in range(torch.cuda.device_count()):
            resolve_device(f"cuda:{index}")  # Raises if torch has no kernels for it.
        return torch.cuda.device_count()
    if not processes.isdecimal() or not 1 <= int(processes) <= max(16, count_usable_cores()):
        raise ZooError(
            f"--processes takes 'gpus' or a number up to {max(16, count_usable_cores())}, not '{processes}'."
        )
    return int(processes)


def launch_processes(count: int, arguments: Sequence[object]) -> int:
    """Run `zoo ARGUMENTS` in `count` processes on this machine, and return their exit status."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    if torch.distributed.is_torchelastic_launched():
        raise ZooError("torchrun has already started the processes. Remove --processes.")
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, count_usable_cores() // count)))
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "600")  # Seconds to finish a validation and save.
    logging.disable()  # The main process reports a failure in one line; torchrun would add a long report.
    options = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={count}"
    try:
        run.run(run.parse_args([*options, "-m", "zoo", *map(str, arguments)]))
    except SignalException as interruption:
        return 128 + interruption.sigval
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            raise PeerProcessError(
                f"Process {rank} was killed by {failure.signal_name()}. "
                "The saved checkpoint, if any, is intact, and --resume continues from it."
            ) from None
        return failure.exitcode
    return 0
