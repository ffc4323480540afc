"""Training images, decoded and downscaled once, in a memory-mapped file that workers and processes share."""

import contextlib
import logging
import math
import os
import re
import shutil
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from torch import Tensor

from zoo.config import DataConfig
from zoo.data.decode import ImageDecodeError
from zoo.data.loader import ImageReader
from zoo.data.parallel import map_in_parallel
from zoo.data.samples import Samples
from zoo.device import get_available_memory
from zoo.filesystem import get_cache_directory, write_directory_atomically

logger = logging.getLogger(__name__)

MAX_FREE_MEMORY_FRACTION = 0.5
MAX_RETAINED_BYTES = 10 * 2**30
"""The total size of the caches other than the newest. The least recently used are evicted first."""
_VERSION = 2  # Increment it when the decoder or the downscaling produces different pixels.
_ESTIMATE_SAMPLE_COUNT = 32
_CACHE_FILES = {"pixels", "shapes.npy"}
_CACHE_DIRECTORY_NAME = re.compile(r"[0-9a-f]{32}|\.[0-9a-f]{32}\.[0-9a-f]{8}\.part")


def get_default_cache_side(image_size: int) -> int:
    """Return the short side that cached images are downscaled to. A smaller one blurs small crops."""
    return max(min(2 * image_size, 256), math.ceil(image_size * 8 / 7))


class CachedImage(NamedTuple):
    offset: int
    """Of its (H, W, 3) bytes in `PixelCache.pixels`."""
    shape: tuple[int, int, int]
    """(3, H, W)."""


class PixelCache:
    def __init__(self, samples: Samples, directory: Path) -> None:
        self._samples, self._directory = samples, directory
        self._shapes = np.load(directory / "shapes.npy")
        byte_counts = 3 * self._shapes.prod(1)
        self._offsets = np.cumsum(byte_counts) - byte_counts
        self.max_image_bytes = int(byte_counts.max())
        _ = self.pixels  # Once mapped, the file outlives its eviction by another run.

    @classmethod
    def open(cls, samples: Samples, side: int) -> "PixelCache":
        root = get_cache_directory() / "pixels"
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        directory = root / samples.compute_version(f"{_VERSION} {side}")
        lock = FileLock(root / ".zoo.lock")
        try:
            lock.acquire(timeout=2).lock.release()
        except Timeout:
            logger.info("Waiting for another process to fill the image cache.")
        with lock:
            if not _is_complete(directory):
                _evict_caches(root)
                if _estimate_bytes(samples, side) > shutil.disk_usage(root).free / 2:
                    raise OSError(f"it would use over half of the free space in {root}")
                _write_cache(samples, side, directory)
            directory.touch()
            return cls(samples, directory)

    def locate_image(self, index: int) -> CachedImage:
        height, width = self._shapes[index].tolist()
        if not height:
            self._samples.load_image(index)  # It was unreadable, so this raises the decode error.
            raise ImageDecodeError("it was unreadable when the image cache was written")
        return CachedImage(int(self._offsets[index]), (3, height, width))

    def read_image(self, index: int) -> Tensor:
        offset, (_, height, width) = self.locate_image(index)
        pixels = self.pixels[offset : offset + 3 * height * width]
        return torch.from_numpy(pixels.reshape(height, width, 3).transpose(2, 0, 1))

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        # torch requires writable memory. Windows would charge a copy-on-write map to every worker in full.
        return np.asarray(np.memmap(self._directory / "pixels", np.uint8, mode="r+" if os.name == "nt" else "c"))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the file again; pickling the map would copy every pixel.
        return {name: value for name, value in self.__dict__.items() if name != "pixels"}


def create_image_reader(
    samples: Samples, config: DataConfig, min_crop_area: float, max_image_size: int
) -> tuple[ImageReader, PixelCache | None]:
    """Return the reader that `config` selects, and the cache that it reads from, if any."""
    if not config.cache:
        # A large JPEG is decoded at a reduced size only if even the smallest crop needs no upscaling.
        min_side = round(max_image_size / min_crop_area**0.5)
        return partial(samples.load_image, min_side=min_side), None
    assert config.cache_side is not None
    try:
        cache = PixelCache.open(samples, config.cache_side)
    except OSError as error:
        logger.warning("Training without the image cache, which is slower: %s. ZOO_CACHE sets its location.", error)
        # The pixels that the cache would hold.
        return partial(samples.load_downscaled_image, side=config.cache_side), None
    return cache.read_image, cache


def fits_in_memory(samples: Samples, side: int) -> bool:
    return _estimate_bytes(samples, side) <= MAX_FREE_MEMORY_FRACTION * get_available_memory()


def _estimate_bytes(samples: Samples, side: int) -> float:
    indices = np.linspace(0, len(samples) - 1, min(_ESTIMATE_SAMPLE_COUNT, len(samples))).astype(int)
    return len(samples) * float(np.mean([_decode_pixels(samples, side, index).size for index in indices]))


def _decode_pixels(samples: Samples, side: int, index: int) -> NDArray[np.uint8]:
    try:
        return np.ascontiguousarray(samples.load_downscaled_image(index, side).permute(1, 2, 0).numpy())
    except ImageDecodeError:
        return np.empty((0, 0, 3), np.uint8)


def _write_cache(samples: Samples, side: int, directory: Path) -> None:
    shapes = np.empty((len(samples), 2), np.int64)
    with (
        write_directory_atomically(directory) as temporary_directory,
        (temporary_directory / "pixels").open("wb") as file,
    ):
        for index, pixels in enumerate(
            map_in_parallel(partial(_decode_pixels, samples, side), len(samples), "Decoding")
        ):
            shapes[index] = pixels.shape[:2]
            file.write(pixels.data)
        file.write(b"\0")  # An empty file cannot be mapped.
        np.save(temporary_directory / "shapes.npy", shapes)


def _is_complete(directory: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, EOFError):
        return bool((directory / "pixels").stat().st_size == 3 * np.load(directory / "shapes.npy").prod(1).sum() + 1)
    return False


def _is_cache_directory(path: Path) -> bool:
    """Whether `_write_cache` created `path`, complete or not, and it contains nothing else."""
    if not _CACHE_DIRECTORY_NAME.fullmatch(path.name) or path.is_symlink() or not path.is_dir():
        return False
    return all(entry.name in _CACHE_FILES and entry.is_file() for entry in path.iterdir())


def _evict_caches(root: Path) -> None:
    """Delete the incomplete caches, and the least recently used above `MAX_RETAINED_BYTES`."""
    retained_bytes = 0
    for directory in sorted(filter(_is_cache_directory, root.iterdir()), key=lambda path: -path.stat().st_mtime):
        is_usable = _is_complete(directory)
        retained_bytes += (directory / "pixels").stat().st_size if is_usable else 0
        if retained_bytes > MAX_RETAINED_BYTES or not is_usable:
            shutil.rmtree(directory, ignore_errors=True)
