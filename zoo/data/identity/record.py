"""The identities of a model's training images, as its weight file stores them."""

import base64
import contextlib
import zlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt, model_validator

from zoo.data.identity.hashing import HASH_BYTES, VIEW_COUNT, Identities, compute_digest
from zoo.data.identity.search import find_matches
from zoo.data.samples import Samples

# Together they bound a record to 1.5 MB. A larger dataset is represented by a uniform sample.
MAX_DIGEST_COUNT = 100_000
MAX_HASH_COUNT = 10_000
# A sampled record is insufficient for data of which it misses an estimated 5%, based on at least five matches.
_MAX_MISSED_FRACTION, _MIN_MATCH_COUNT = 0.05, 5
_MAX_PROBE_COUNT = 1000

_DIGEST_DTYPE = np.dtype([("high", ">u2"), ("low", ">u4")])
_HASH_DTYPE = np.dtype([("hashes", "u1", (VIEW_COUNT, HASH_BYTES)), ("radius", "i1")])


class TrainingRecord(BaseModel):
    """The images that trained a model, its parent or its teacher. The field names are a stored format."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    images: NonNegativeInt
    """The number of distinct files, including those beyond the limits."""
    digests: str
    """Base64 of `_DIGEST_DTYPE` entries."""
    hashes: str
    """Base64 of `_HASH_DTYPE` entries."""

    @model_validator(mode="after")
    def _validate_encoding(self) -> Self:
        self._decode_digests()
        _decode_array(self.hashes, _HASH_DTYPE)
        return self

    @classmethod
    def from_identities(cls, trained: Identities, excluded: Identities, parents: Sequence["TrainingRecord"]) -> Self:
        """`excluded` are val images that overlap `trained`. They are stored first, so later scores omit them too."""
        inherited_digests = [parent._decode_digests() for parent in parents]
        trained_digests = np.setdiff1d(np.concatenate([trained["digest"], *inherited_digests]), excluded["digest"])
        all_digests = np.concatenate([np.unique(excluded["digest"]), trained_digests])
        digests = np.zeros(min(len(all_digests), MAX_DIGEST_COUNT), _DIGEST_DTYPE)
        digests["high"], digests["low"] = np.divmod(all_digests[: len(digests)], 2**32)

        own_hashes = trained[["hashes", "radius"]].astype(_HASH_DTYPE)
        entries = np.concatenate([own_hashes, *(_decode_array(parent.hashes, _HASH_DTYPE) for parent in parents)])
        # Ordering by a checksum samples uniformly, and selects the same images in every generation.
        checksums = np.fromiter(map(zlib.crc32, np.ascontiguousarray(entries["hashes"])), np.int64, len(entries))
        _, indices = np.unique(checksums << 8 | entries["radius"].astype(np.uint8), return_index=True)
        return cls(
            images=max([len(all_digests), *(parent.images for parent in parents)]),
            digests=base64.b64encode(digests.tobytes()).decode(),
            hashes=base64.b64encode(entries[indices[:MAX_HASH_COUNT]].tobytes()).decode(),
        )

    def match_files(self, identities: Identities) -> NDArray[np.bool_]:
        """Return whether each image has the bytes of a recorded one."""
        return np.isin(identities["digest"], self._decode_digests()) & identities["is_readable"]

    def match_images(self, identities: Identities) -> tuple[NDArray[np.bool_], bool]:
        """Return whether each image is a copy of a recorded one, and whether the others can be taken as unseen."""
        entries, is_same_file = _decode_array(self.hashes, _HASH_DTYPE), self.match_files(identities)
        is_similar = np.zeros(len(identities), np.bool_)
        is_similar[~is_same_file] = _match_hashes(identities[~is_same_file], entries)
        # Each match in a sample of the hashes stands for others that are outside the sample.
        match_count = int(is_similar.sum())
        missed_count = match_count * (self.images / len(entries) - 1) if len(entries) >= MAX_HASH_COUNT else 0
        misses_copies = _is_significant(match_count, missed_count, int((~is_same_file).sum()))
        is_sufficient = not misses_copies and not self._misses_files(identities, is_same_file)
        return is_same_file | is_similar, is_sufficient

    @property
    def is_sampled(self) -> bool:
        return self.images > MAX_HASH_COUNT

    def includes_dataset(self, samples: Samples) -> bool:
        """Return whether most of `samples` are training files, estimated from the bytes of a few of them."""
        recorded_digests = self._decode_digests()
        digests = []
        for index in range(0, len(samples), len(samples) // _MAX_PROBE_COUNT + 1):
            with contextlib.suppress(OSError):
                digests.append(int.from_bytes(compute_digest(samples.read_bytes(index))))
        match_count = np.isin(np.array(digests, np.uint64), recorded_digests).sum()
        return bool(2 * match_count * self.images > len(digests) * len(recorded_digests))

    def _misses_files(self, identities: Identities, is_same_file: NDArray[np.bool_]) -> bool:
        digests = self._decode_digests()
        if len(digests) < MAX_DIGEST_COUNT:
            return False
        # The smallest digests are the uniform sample. Larger ones are excluded val images, which are all recorded.
        match_count = int((is_same_file & (identities["digest"] <= digests[-1])).sum())
        missed_count = match_count * self.images / len(digests) - is_same_file.sum()
        return _is_significant(match_count, missed_count, len(identities))

    def _decode_digests(self) -> NDArray[np.uint64]:
        digests = _decode_array(self.digests, _DIGEST_DTYPE)
        return digests["high"].astype(np.uint64) << 32 | digests["low"]


def find_copies(identities: Identities, originals: Identities) -> NDArray[np.bool_]:
    """Return whether each image is a copy of one of `originals`, by the rule that a `TrainingRecord` applies."""
    is_same_file = np.isin(identities["digest"], originals["digest"]) & identities["is_readable"]
    return is_same_file | _match_hashes(identities, originals)


def _is_significant(match_count: int, missed_count: float, image_count: int) -> bool:
    return bool(match_count >= _MIN_MATCH_COUNT and missed_count > _MAX_MISSED_FRACTION * image_count)


def _match_hashes(identities: Identities, entries: NDArray[np.void]) -> NDArray[np.bool_]:
    return find_matches(identities["hashes"], entries["hashes"], entries["radius"]) & identities["is_readable"]


def _decode_array(text: str, dtype: np.dtype[Any]) -> NDArray[np.void]:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype)
