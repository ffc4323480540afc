"""Random number generators that depend only on the seed and a position in the run, never on earlier draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class RngStream(IntEnum):
    """Resuming a stored run depends on these values, so they must not change."""

    WEIGHTS = 0
    ORDER = 1
    CROPS = 2
    EFFECTS = 3
    BATCH_NORM = 4
    TEACHER = 5


def create_rng(seed: int, stream: RngStream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


@contextmanager
def seed_torch_rng(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global CPU generator, and that of a CUDA `device`, for one block."""
    cuda_devices = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices):
        torch.default_generator.manual_seed(seed := int(rng.integers(2**63)))
        for cuda_device in cuda_devices:
            with torch.cuda.device(cuda_device):
                torch.cuda.manual_seed(seed)
        yield
