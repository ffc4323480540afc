"""Finds hashes at a small Hamming distance in O(n log n), by locality-sensitive sorting (Charikar, 2002).

The hashes are sorted many times, by other bytes each time, and each is compared with a fixed number of neighbors.
Two similar hashes agree in the leading bytes of at least one order with high probability.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from zoo.data.identity.hashing import HASH_BYTES, VIEW_COUNT
from zoo.data.samples import Indices

type Hashes = NDArray[np.uint8]
"""(image count, VIEW_COUNT, HASH_BYTES)."""

_WINDOW_SIZE = 8
_KEY_BYTE_OFFSETS = np.array([0, 7, 17, 11])


def find_similar_pairs(hashes: Hashes, radii: NDArray[np.int8]) -> tuple[Indices, Indices, Indices]:
    """Return the two indices and the distance of pairs within the larger of their `radii`. Pairs may repeat."""
    count, pairs = len(hashes), [np.zeros(0, np.int64)]
    for view, key_bytes in _iterate_orders():
        order, _, words = _sort_hashes(hashes[:, view], key_bytes)
        sorted_radii = radii[order]
        # Keeping only each hash's nearest successor bounds the memory when most images are similar.
        nearest = np.full(count, 255, np.uint8)
        successors = np.zeros(count, np.int64)
        for offset in range(1, min(_WINDOW_SIZE + 1, count)):
            distances = _count_different_bits(words[:, :-offset], words[:, offset:])
            is_similar = distances <= np.maximum(sorted_radii[:-offset], sorted_radii[offset:])
            positions = np.flatnonzero(is_similar & (distances < nearest[:-offset]))
            nearest[positions], successors[positions] = distances[positions], positions + offset
        positions = np.flatnonzero(nearest < 255)
        pairs.append((order[positions] * count + order[successors[positions]]) * 256 + nearest[positions])
    indices, distance = np.divmod(np.unique(np.concatenate(pairs)), 256)
    return indices // count, indices % count, distance


def find_matches(queries: Hashes, references: Hashes, radii: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Return whether each query is within the radius of a reference. It does not depend on the other queries."""
    is_match = np.zeros(len(queries), np.bool_)
    for view, key_bytes in _iterate_orders() if len(references) else ():
        order, keys, words = _sort_hashes(references[:, view], key_bytes)
        query_order, query_keys, query_words = _sort_hashes(queries[:, view], key_bytes)
        sorted_radii, centers = radii[order], np.searchsorted(keys, query_keys)
        for offset in range(-_WINDOW_SIZE, _WINDOW_SIZE):
            positions = (centers + offset).clip(0, len(references) - 1)
            distances = _count_different_bits(query_words, words.take(positions, axis=1))
            is_match[query_order[distances <= sorted_radii[positions]]] = True
    return is_match


def _iterate_orders() -> Iterator[tuple[int, Indices]]:
    for view in range(VIEW_COUNT):
        for first_byte in range(HASH_BYTES):
            yield view, (first_byte + _KEY_BYTE_OFFSETS) % HASH_BYTES


def _sort_hashes(
    hashes: NDArray[np.uint8], key_bytes: Indices
) -> tuple[Indices, NDArray[np.uint64], NDArray[np.uint64]]:
    """Return the order, the sorted keys, and the sorted hashes with one row per 64-bit word."""
    keys = np.ascontiguousarray(hashes[:, key_bytes]).view(">u4")[:, 0].astype(np.uint64)
    # With the index in the low bits, a plain sort is stable, and several times faster than a stable argsort.
    keys, order = np.divmod(np.sort(keys << 32 | np.arange(len(keys), dtype=np.uint64)), 2**32)
    indices = order.astype(np.int64)
    return indices, keys, np.ascontiguousarray(hashes.take(indices, axis=0).view(np.uint64).T)


def _count_different_bits(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint8]:
    distances: NDArray[np.uint8] = np.bitwise_count(first ^ second).sum(0, dtype=np.uint8)
    return distances
