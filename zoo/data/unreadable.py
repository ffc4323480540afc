"""The limit on unreadable images, which is the same for training and for scoring."""

from collections.abc import Mapping
from pathlib import PurePath

import numpy as np

from zoo.data.decode import ImageDecodeError
from zoo.data.identity.hashing import Identities
from zoo.data.samples import Samples
from zoo.data.scan import UNSUPPORTED_FORMAT_REASON
from zoo.errors import ZooError

MAX_UNREADABLE_FRACTION = 0.02
MIN_UNREADABLE_LIMIT = 3


def get_max_unreadable_count(sample_count: int) -> int:
    """Return how many of `sample_count` images may be unreadable."""
    return max(0, min(max(MIN_UNREADABLE_LIMIT, int(sample_count * MAX_UNREADABLE_FRACTION)), sample_count - 2))


def find_unsupported_images(samples: Samples) -> dict[str, str]:
    """The reason by location for each file in an unsupported format, unless it has a converted copy beside it."""
    locations = [item.location for item in samples.skipped if item.reason == UNSUPPORTED_FORMAT_REASON]
    indices = range(len(samples) if locations else 0)
    stems = {PurePath(samples.get_location(index)).with_suffix("") for index in indices}
    return {path: UNSUPPORTED_FORMAT_REASON for path in locations if PurePath(path).with_suffix("") not in stems}


def find_unreadable_images(samples: Samples, identities: Identities) -> dict[str, str]:
    """The decode error by location for each of `samples` that could not be hashed."""
    errors = {}
    for index in np.flatnonzero(~identities["is_readable"]).tolist():
        try:
            samples.load_image(index)
        except ImageDecodeError as error:
            errors[samples.get_location(index)] = str(error)
    return errors


def require_few_unreadable(errors: Mapping[str, str], readable_count: int, description: str) -> None:
    """`errors` has the reason by location, and `description` names the images in the message."""
    total_count = readable_count + len(errors)
    if len(errors) > (limit := get_max_unreadable_count(total_count)):
        location, reason = next(iter(errors.items()))
        raise ZooError(
            f"{len(errors):,} of the {total_count:,} {description} are unreadable, and the limit is {limit:,}. "
            f"The first, {location}: {reason}. `zoo data check` lists them all; repair or remove them."
        )
