"""Per-class digests that detect changes to a split. They do not depend on the dataset's location."""

import contextlib
import hashlib
import math
import os

from zoo.data.samples import Samples
from zoo.errors import format_truncated_list

Fingerprint = dict[str, tuple[int, str]]
"""For each class name, the image count and a digest of the images."""

# Every file's name and size is hashed. Above these limits, only a sample of the file contents is hashed.
_MAX_BYTES_TO_READ = 200_000_000
_MAX_FILES_TO_READ = 5000


def compute_fingerprint(samples: Samples) -> Fingerprint:
    sizes = [samples.get_byte_count(index) for index in range(len(samples))]
    stride = math.ceil(max(sum(sizes) / _MAX_BYTES_TO_READ, len(samples) / _MAX_FILES_TO_READ))
    digests = [hashlib.sha256() for _ in samples.classes]
    for index, label in enumerate(samples.labels.tolist()):
        digests[label].update(os.fsencode(f"{index}\0{samples.get_name(index)}\0{sizes[index]}\0"))
        if index % stride == 0:
            with contextlib.suppress(OSError):  # It is reported as unreadable when it is decoded.
                digests[label].update(samples.read_bytes(index))
    rows = zip(samples.classes, samples.count_per_class().tolist(), digests, strict=True)
    return {name: (count, digest.hexdigest()[:16]) for name, count, digest in rows}


def describe_difference(previous: Fingerprint, current: Fingerprint) -> str | None:
    """A phrase that completes "the split ...", or None if the fingerprints are equal."""
    if removed := [repr(name) for name in previous if name not in current]:
        return f"has lost the class {format_truncated_list(removed)}"
    if added := [repr(name) for name in current if name not in previous]:
        return f"has gained the class {format_truncated_list(added)}"
    if resized := [name for name in current if current[name][0] != previous[name][0]]:
        return "has " + format_truncated_list(
            f"{current[name][0]:,} images of {name!r}, not {previous[name][0]:,}" for name in resized
        )
    if changed := [repr(name) for name in current if current[name] != previous[name]]:
        return f"has changed, renamed or reordered files in {format_truncated_list(changed)}"
    return None
