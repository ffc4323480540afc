"""The automatic holdout split, for datasets without a val split."""

import base64
import os
import unicodedata
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from zoo.data.identity.hashing import DIGEST_BYTES, Identities, compute_digest
from zoo.data.samples import Indices, Samples

# Measures accuracy to about 0.5 percentage points, and bounds the size of the digests in the weight file.
MAX_HELD_OUT_COUNT = 20_000

type Mask = NDArray[np.bool_]


class HoldoutSplit(BaseModel):
    """The parameters of a holdout split, and digests of its val images. The field names are a stored format.

    Recomputing the split after files were added, moved or removed would select training images.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int
    fraction: float
    digests: str = Field(pattern=r"^(?:[A-Za-z0-9+/]{16})+$", description="Per image: name and content digests")

    @classmethod
    def from_samples(cls, val: Samples, fraction: float, seed: int) -> "HoldoutSplit":
        records = b"".join(_create_record(val, index) for index in range(len(val)))
        return cls(seed=seed, fraction=fraction, digests=base64.b64encode(records).decode())

    def __len__(self) -> int:
        return len(self.digests) // 16

    def find_indices(self, samples: Samples) -> Indices:
        """The indices of the samples that have the file name and the content of a held-out image."""
        records = self._decode_records()
        names = {digest[:DIGEST_BYTES] for digest in records}
        candidates = (index for index in range(len(samples)) if _hash_file_name(samples, index) in names)
        indices = np.fromiter((index for index in candidates if _create_record(samples, index) in records), np.int64)
        if len(indices) > len(self):  # Format version 1 could leave identical files of the same name in train.
            return np.flatnonzero(select_held_out(samples, np.arange(len(samples)), self.fraction, self.seed))
        return indices

    def match_files(self, identities: Identities) -> Mask:
        """Return whether each image has the bytes of a held-out one, under any name."""
        digests = [int.from_bytes(record[DIGEST_BYTES:]) for record in self._decode_records()]
        return np.isin(identities["digest"], np.array(digests, np.uint64))

    def is_same_dataset(self, is_held_out: Mask) -> bool:
        """A separate test set may share a few files with the training data, so a few matches are not enough."""
        return bool(is_held_out.sum() >= min(len(self) / 2, len(is_held_out) * self.fraction / 4))

    def shares_images(self, other: "HoldoutSplit") -> bool:
        """Whether the two splits share a held-out image, which indicates the same dataset."""
        own_digests, other_digests = (
            {record[DIGEST_BYTES:] for record in split._decode_records()} for split in (self, other)
        )
        return not own_digests.isdisjoint(other_digests)

    def _decode_records(self) -> set[bytes]:
        raw = base64.b64decode(self.digests)
        return {raw[start : start + 2 * DIGEST_BYTES] for start in range(0, len(raw), 2 * DIGEST_BYTES)}


def select_held_out(
    samples: Samples,
    groups: Indices,
    fraction: float,
    seed: int,
    is_trained: Mask | None = None,
    was_held_out: Mask | None = None,
) -> Mask:
    """Select whole groups, about `fraction` of each class, and leave every class an image in train.

    For fine-tuning, `is_trained` marks the groups that cannot be selected, and `was_held_out` the images that are
    selected first. Only `fraction` of the other images are selected, so that the model trains on most new ones.
    """
    is_trained = np.zeros(len(samples), np.bool_) if is_trained is None else is_trained
    was_held_out = np.zeros(len(samples), np.bool_) if was_held_out is None else was_held_out & ~is_trained
    counts = samples.count_per_class()
    previous_counts, new_counts = (
        np.bincount(samples.labels[mask], minlength=len(counts)) for mask in (was_held_out, ~was_held_out & ~is_trained)
    )
    targets = np.round(np.minimum(counts * fraction, previous_counts + new_counts * fraction)).clip(min=1).tolist()

    keys = np.array([_hash_text(f"{seed}/{samples.get_name(index)}") for index in range(len(samples))])
    order = np.lexsort((keys, ~was_held_out))
    order = order[~is_trained[order]]
    labels_by_group = defaultdict(list)
    for group, label in zip(groups[order].tolist(), samples.labels[order].tolist(), strict=True):
        labels_by_group[group].append(label)

    class_sizes, held_counts, selected_groups = counts.tolist(), [0] * len(counts), []
    # A group far above the target is the last resort for a class without a val image, and the smallest one is used.
    smallest_first = sorted(labels_by_group, key=lambda group: len(labels_by_group[group]))
    for is_fallback, candidates in ((False, list(labels_by_group)), (True, smallest_first)):
        for group in candidates:
            if is_fallback and any(held_counts[label] for label in labels_by_group[group]):
                continue
            sizes = Counter(labels_by_group[group]).items()
            if any(held_counts[label] + size >= class_sizes[label] for label, size in sizes):
                continue
            deficits = ((targets[label] - held_counts[label], size) for label, size in sizes)
            if is_fallback or sum(abs(deficit) - abs(deficit - size) for deficit, size in deficits) > 0:
                selected_groups.append(group)
                for label, size in sizes:
                    held_counts[label] += size
    return np.isin(groups, selected_groups)


def _hash_file_name(samples: Samples, index: int) -> bytes:
    """Excludes the directory, so that the digest is unchanged when the file moves."""
    return _hash_text(samples.get_name(index).rpartition("/")[2])


def _create_record(samples: Samples, index: int) -> bytes:
    try:
        content = samples.read_bytes(index)
    except OSError:  # It is reported as unreadable when it is decoded.
        content = b""
    return _hash_file_name(samples, index) + compute_digest(content)


def _hash_text(text: str) -> bytes:
    return compute_digest(os.fsencode(unicodedata.normalize("NFC", text)))
