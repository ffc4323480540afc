"""The checks that an export must pass before it is renamed to its output path, and its latency."""

import statistics
import time

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo.errors import ZooError
from zoo.evaluation import Summary
from zoo.inference.predictor import Predictor

# The largest error of any logit, relative to the largest logit.
_RELATIVE_TOLERANCES = {"float32": 1e-3, "float16": 5e-2}
_DEFAULT_MAX_LOSS_POINTS, _DEFAULT_MAX_LOSS_IMAGES = 1.0, 2


def generate_probe_images(image_size: int, image_count: int = 3) -> Tensor:
    """Multi-scale noise, whose activations are closer to a photo's than those of white noise."""
    generator = torch.Generator().manual_seed(0)
    octaves = (torch.randn(image_count, 3, side, side, generator=generator) for side in (2, 4, 8, 16, 64))
    noise = torch.stack([F.interpolate(octave, image_size, mode="bilinear") for octave in octaves]).sum(0)
    return (128 + 32 * noise).clamp(0, 255).byte()


def verify_logits(source: Predictor, exported: Predictor, precision: str) -> None:
    if (source.classes, source.preprocess.image_size) != (exported.classes, exported.preprocess.image_size):
        raise ZooError("The export's metadata differs from the source's, so nothing was written. Please report this.")
    images = generate_probe_images(source.preprocess.image_size)
    expected = source.predict_logits(images)
    actual = torch.cat((exported.predict_logits(images[:1]), exported.predict_logits(images[1:])))  # Two batch sizes.
    max_error = (actual - expected).abs().max().item()
    tolerance = _RELATIVE_TOLERANCES[precision] * expected.abs().max().item()
    if not max_error <= tolerance:  # NaN fails too.
        hint = "Export in float32." if precision == "float16" else "Try another version of its runtime."
        raise ZooError(
            f"The export's logits differ from the source's by {max_error:.3g} (tolerance {tolerance:.3g}), "
            f"so nothing was written. {hint}"
        )


def verify_accuracy(source: Summary, exported: Summary, max_loss: float | None) -> None:
    if max_loss is None:
        max_loss = max(_DEFAULT_MAX_LOSS_POINTS, 100 * _DEFAULT_MAX_LOSS_IMAGES / source.images)
    if not (top1_loss := source.top1 - exported.top1) <= max_loss + 1e-9:
        raise ZooError(
            f"The export loses {top1_loss:.2f} points of top-1, from {source.top1:.2f}% to {exported.top1:.2f}%, and "
            f"the limit is {max_loss:.2f}, so nothing was written. Export in float32, or raise max_loss "
            "(--max-loss on the command line)."
        )


def measure_latency_ms(classifier: Predictor, min_seconds: float = 0.5) -> float:
    """Return the median latency for one image."""
    image, durations = generate_probe_images(classifier.preprocess.image_size, 1), list[float]()
    while len(durations) < 5 or sum(durations) < min_seconds:
        start_time = time.perf_counter()
        classifier.predict_logits(image)
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)
