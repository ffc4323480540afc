"""Detects 16-bit files that use only their low bits and do not state it, which would decode as almost black."""

from collections.abc import Callable

import numpy as np

from zoo.data.decode import ImageSource, read_peak_value

MAX_LOW_DATASET_PEAK = 2**14 - 1
MAX_LOW_PREDICTION_PEAK = 2**12 - 1
"""Lower than for a dataset, since a single image is often dark."""

_PROBED_IMAGE_COUNT = 64
_MAX_OUTLIER_FRACTION = 0.05


def estimate_peak(get_source: Callable[[int], ImageSource], count: int) -> int:
    """Return the 95th percentile of the peaks of the 16-bit images that declare no depth, or 0 if there are none."""
    probes = np.unique(np.linspace(0, count - 1, min(count, _PROBED_IMAGE_COUNT)).astype(int)).tolist()
    peaks = sorted(filter(None, (read_peak_value(get_source(index)) for index in probes)), reverse=True)
    return peaks[int(_MAX_OUTLIER_FRACTION * len(peaks))] if peaks else 0
