"""An image's identity: a digest of its bytes, and perceptual hashes of its pixels.

Weight files store these values, so the computation is part of the stored format.
"""

import contextlib
import functools
import hashlib
import os
import zipfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from zoo.data.decode import ImageDecodeError, decode_image
from zoo.data.parallel import map_in_parallel
from zoo.data.samples import Samples
from zoo.filesystem import get_cache_directory, write_file_atomically

DIGEST_BYTES = 6
VIEW_COUNT = 2
"""The whole image, whose hash survives stretching, and its central square, whose hash survives rotation."""
HASH_BYTES = 24
IDENTITY_DTYPE = np.dtype(
    [("digest", "<u8"), ("hashes", "u1", (VIEW_COUNT, HASH_BYTES)), ("radius", "i1"), ("is_readable", "?")]
)
"""`radius` is the largest Hamming distance at which a hash of the same view is a copy; -1 matches no hash."""

type Identities = NDArray[np.void]

# Distinct small images, as in Fashion-MNIST, have little detail to differ in, so the radius grows with the short side.
_MIN_RADIUS, _MAX_RADIUS, _RADIUS_PER_PIXEL = 14, 30, 5 / 16
_THUMBNAIL_SIDE = 64
_MIN_DECODE_SIDE = 192  # A coarser JPEG scale rounds the size, which moves the center.
_ANGULAR_ORDER_COUNT, _RADIAL_ORDER_COUNT = 12, 17
_BASIS_SCALE = 2**16
_BATCH_SIZE = 128
_CACHE_VERSION = 1  # Increment it when the decoder produces different pixels.


def compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def load_identities(samples: Samples) -> Identities:
    """Return one identity per sample, from the cache unless a file has changed."""
    name = hashlib.sha256(os.fsencode(f"{samples.get_location(0)}\0{len(samples)}")).hexdigest()[:32]
    path = get_cache_directory() / "identities" / f"{name}.npz"
    version = samples.compute_version(f"identities {_CACHE_VERSION}")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # The cache may be read-only.
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            stack.enter_context(FileLock(path.with_suffix(".lock")))  # One process of a job computes them for all.
        if (identities := _read_cache(path, version)) is not None:
            unreadable = np.flatnonzero(~identities["is_readable"])  # The error may have been temporary.
            identities[unreadable] = compute_identities(samples.take(unreadable))
            return identities
        identities = compute_identities(samples)
        with contextlib.suppress(OSError), write_file_atomically(path) as temporary, temporary.open("wb") as file:
            np.savez(file, version=version, identities=identities)
        return identities


def compute_identities(samples: Samples) -> Identities:
    results = map_in_parallel(functools.partial(_read_thumbnails, samples), len(samples), "Hashing")
    return np.concatenate([np.zeros(0, IDENTITY_DTYPE), *map(_hash_batch, batched(results, _BATCH_SIZE))])


def _read_cache(path: Path, version: str) -> Identities | None:
    with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(path) as stored:
        return stored["identities"] if stored["version"] == version else None
    return None


def _read_thumbnails(samples: Samples, index: int) -> tuple[bytes, int, bytes]:
    """Return the file's digest, the image's short side (0 if it is unreadable) and a grayscale thumbnail per view."""
    content = b""
    try:
        content = samples.read_bytes(index)
        pixels = decode_image(content, _MIN_DECODE_SIDE, samples.bit_depth)
    except (OSError, ImageDecodeError):
        return compute_digest(content), 0, bytes(VIEW_COUNT * _THUMBNAIL_SIDE**2)
    image = Image.fromarray(pixels.numpy().transpose(1, 2, 0)).convert("L")
    (width, height), side = image.size, min(image.size)
    central_square = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    views = (image.resize(size, Image.Resampling.BILINEAR, box) for box in (None, central_square))
    return compute_digest(content), side, b"".join(view.tobytes() for view in views)


def _hash_batch(results: tuple[tuple[bytes, int, bytes], ...]) -> Identities:
    """Each bit compares the magnitudes of two polar cosine moments, which neither rotation nor mirroring changes."""
    digests, sides, thumbnails = zip(*results, strict=True)
    is_in_disc, basis = _create_basis()
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _THUMBNAIL_SIDE**2)[:, is_in_disc]
    # All values are integers, so the product is exact, and every machine computes the same split.
    moments = (pixels - pixels.mean(1, keepdims=True).round()) @ basis
    real, imaginary = moments.reshape(-1, 2, _ANGULAR_ORDER_COUNT, _RADIAL_ORDER_COUNT).swapaxes(0, 1)
    energies = real * real + imaginary * imaginary
    hashes = np.packbits((energies[..., 1:] > energies[..., :-1]).reshape(len(pixels), -1), axis=1)
    # Uniform views would all have the same hash, whatever their color and the rest of the image.
    for row in np.flatnonzero(energies.max((1, 2)) < _BASIS_SCALE**2):
        hashes[row] = np.frombuffer(hashlib.shake_128(digests[row // VIEW_COUNT]).digest(HASH_BYTES), np.uint8)

    identities = np.zeros(len(results), IDENTITY_DTYPE)
    identities["digest"] = [int.from_bytes(digest) for digest in digests]
    identities["hashes"] = hashes.reshape(-1, VIEW_COUNT, HASH_BYTES)
    identities["radius"] = (np.array(sides) * _RADIUS_PER_PIXEL).clip(_MIN_RADIUS, _MAX_RADIUS)
    identities["is_readable"] = np.array(sides) > 0
    return identities


@functools.cache
def _create_basis() -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Return the mask of the inscribed disc, and a column over its pixels for each real and each imaginary part."""
    half_side = _THUMBNAIL_SIDE / 2
    coordinates = (np.arange(_THUMBNAIL_SIDE) + 0.5 - half_side) / half_side
    points = (coordinates + 1j * coordinates[:, None]).ravel()
    is_in_disc = abs(points) < 1
    radius, angle = abs(points[is_in_disc]), np.angle(points[is_in_disc])
    window = np.minimum((1 - radius) / 0.15, 1)

    def iterate_functions() -> Iterator[NDArray[np.complex128]]:
        for angular_order in range(1, _ANGULAR_ORDER_COUNT + 1):
            # Near the center, a circle has too few pixels for a high angular order.
            envelope = window * np.minimum(radius * half_side / (0.8 * angular_order), 1) ** 2
            for radial_order in range(_RADIAL_ORDER_COUNT):
                function = envelope * np.cos(np.pi * radial_order * radius) * np.exp(1j * angular_order * angle)
                yield function / np.linalg.norm(function)

    functions = np.array(list(iterate_functions()))
    return is_in_disc, (_BASIS_SCALE * np.concatenate([functions.real, functions.imag]).T).round()
