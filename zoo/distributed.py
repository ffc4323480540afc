"""The processes that torchrun started for one job. Without torchrun, the world size is 1."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import psutil
import torch
from torch import Tensor
from torch import distributed as dist

from zoo.device import count_usable_cores, resolve_device
from zoo.errors import PeerProcessError, ZooError

# Long enough for one machine to index or cache a dataset while the others wait.
_PROCESS_GROUP_TIMEOUT = timedelta(minutes=30)
# A GPU that waits for a dead peer blocks its host until this expires. It must exceed the compilation time.
_GRADIENT_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True)
class DistributedContext:
    """Every process must call the same methods in the same order."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    launcher_ids: frozenset[str] = frozenset()
    """Identifies the torchrun processes, which persist when they restart the job."""

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    @property
    def core_count(self) -> int:
        """The machine's usable cores, divided among its processes."""
        return max(1, count_usable_cores() // self.local_world_size)

    def assign_device(self, name: str) -> str:
        """Return this process's device, of the type that `name` specifies, and make it the current one."""
        device = resolve_device(name)
        if self.world_size == 1:
            return name
        if device.type != "cuda":
            if name == "mps":
                raise ZooError("Several processes cannot share the mps device. Use one process, or cpu.")
            return "cpu"
        if self.local_world_size > (gpu_count := torch.cuda.device_count() if device.index is None else 1):
            raise ZooError(
                f"{self.local_world_size} processes need a GPU each, and '{name}' gives {gpu_count}. "
                "Use the device cuda, with at most one process for each GPU."
            )
        torch.cuda.set_device(index := self.local_rank if device.index is None else device.index)
        return f"cuda:{index}"

    def get_shard_indices(self, count: int, batch_size: int) -> list[int]:
        """Return this process's indices below `count`. Whole batches are assigned in turn, without padding."""
        return [index for index in range(count) if index // batch_size % self.world_size == self.rank]

    def create_gradient_group(self) -> Any:
        return dist.new_group(timeout=_GRADIENT_TIMEOUT)

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all processes, in place."""
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return tensor

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with the main process's."""
        for tensor in tensors if self.world_size > 1 else ():
            dist.broadcast(copied := tensor.cpu().contiguous(), 0)
            tensor.copy_(copied)

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def gather_if_any[Value](self, condition: bool, value: Value) -> list[Value]:
        """Gather `value` if `condition` holds in any process, else return []. Cheap enough for every step."""
        return self.gather(value) if self.all_reduce_sum(torch.tensor(int(condition))) else []

    def require_same(self, value: object, subject_and_advice: str) -> None:
        values = self.gather(value)
        if mismatched_ranks := [rank for rank, other in enumerate(values) if other != values[0]]:
            raise ZooError(f"Processes 0 and {mismatched_ranks[0]} have different {subject_and_advice}.")

    def broadcast_from_main[Value](self, compute: Callable[[], Value]) -> Value:
        with self.propagate_errors():
            objects: list[Any] = [compute() if self.is_main_process else None]
        if self.world_size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise one process's ZooError or OSError in all processes. The block must not call a collective."""
        message = None
        try:
            yield
        except (ZooError, OSError) as error:
            if self.world_size == 1:
                raise
            message = str(error) if self.is_main_process else f"Process {self.rank}: {error}"
        if first_message := next(filter(None, self.gather(message)), None):
            raise ZooError(first_message)


SINGLE_PROCESS = DistributedContext()


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield SINGLE_PROCESS
        return
    rank, world_size, local_rank, local_world_size = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    distributed = DistributedContext(rank, world_size, local_rank, local_world_size)
    launcher_id = f"{os.getppid()}@{psutil.Process(os.getppid()).create_time():.0f}"
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    try:
        # Small messages go through gloo on a GPU too: they need no device, and a dead peer fails them at once.
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        dist.init_process_group(
            backend,
            store=_create_prefixed_store(distributed),
            rank=distributed.rank,
            world_size=distributed.world_size,
            timeout=_PROCESS_GROUP_TIMEOUT,
        )
        launcher_ids = frozenset(distributed.gather(launcher_id))  # gloo may connect only on first use.
    except RuntimeError as error:
        raise PeerProcessError(
            f"Process {distributed.rank} could not connect to the job at start-up. Check that every process started. "
            "Across machines, set GLOO_SOCKET_IFNAME to the network interface that reaches the others, such as eth0: "
            f"GPU jobs use gloo as well as NCCL. ({str(error).splitlines()[0]})"
        ) from None
    try:
        yield replace(distributed, launcher_ids=launcher_ids)
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise PeerProcessError(
            f"Process {distributed.rank} lost contact with another process of this job, whose log has the cause. "
            f"The saved checkpoint, if any, is intact and can be resumed. ({str(error).splitlines()[0]})"
        ) from None
    dist.destroy_process_group()  # Not after an error: without a peer, NCCL's shutdown can hang.


def _create_prefixed_store(distributed: DistributedContext) -> Any:
    """torchrun's store outlives a restart and still holds the dead processes' addresses, so negotiate a new prefix.

    The restart count cannot be the prefix, because only the machine with the failure increments it.
    """
    store, _, _ = next(dist.rendezvous("env://", timeout=_PROCESS_GROUP_TIMEOUT))  # type: ignore[attr-defined]
    store.set_timeout(_PROCESS_GROUP_TIMEOUT)
    prefix = token = uuid.uuid4().hex
    store.set(f"zoo/token/{distributed.rank}", token)
    if not distributed.is_main_process:
        prefix = store.get(f"zoo/prefix/{token}").decode()
        store.add(f"{prefix}/joined", 1)
    deadline = time.monotonic() + _PROCESS_GROUP_TIMEOUT.total_seconds()
    while (
        distributed.is_main_process
        and store.add(f"{prefix}/joined", 0) < distributed.world_size - 1
        and time.monotonic() < deadline
    ):
        for rank in range(1, distributed.world_size):
            store.set(f"zoo/prefix/{store.get(f'zoo/token/{rank}').decode()}", prefix)
        time.sleep(0.05)
    return dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]
