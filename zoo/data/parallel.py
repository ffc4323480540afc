"""One pass over a dataset on all cores."""

from collections.abc import Callable, Generator

import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from zoo.data.workers import START_METHOD, initialize_worker
from zoo.device import count_usable_cores

_CHUNK_SIZE = 32
_IMAGES_PER_WORKER = 256
_MAX_WORKER_COUNT = 32


def map_in_parallel[Result](
    function: Callable[[int], Result], count: int, description: str
) -> Generator[Result, None, None]:
    """Yield `function(index)` for each index below `count`, in order, with a progress bar and bounded buffering."""
    # A process that is spawned, not forked, first spends seconds on importing torch.
    images_per_worker = _IMAGES_PER_WORKER * (1 if START_METHOD == "fork" else 16)
    worker_count = min(count_usable_cores(), _MAX_WORKER_COUNT, count // images_per_worker)
    worker_count = worker_count if worker_count > 1 else 0
    chunks = DataLoader(
        _FunctionDataset(function, count),
        _CHUNK_SIZE,
        num_workers=worker_count,
        collate_fn=list,
        worker_init_fn=initialize_worker,
        multiprocessing_context=START_METHOD if worker_count else None,
        generator=torch.Generator(),
    )
    with tqdm(total=count, desc=description, unit="img", leave=False, disable=None, delay=0.5) as bar:
        for chunk in chunks:
            yield from chunk
            bar.update(len(chunk))


class _FunctionDataset[Result](Dataset[Result]):
    def __init__(self, function: Callable[[int], Result], count: int) -> None:
        self._function, self._count = function, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Result:
        return self._function(index)
