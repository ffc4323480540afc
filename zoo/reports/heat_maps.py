"""Class activation maps, written as heat map images."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

from zoo.data.eval_loader import iterate_eval_batches
from zoo.data.scan import HEAT_MAP_SUFFIX
from zoo.device import use_exact_float32
from zoo.inference.classifier import Classifier
from zoo.reports.images import render_heat_map


def compute_class_activation_map(classifier: Classifier, images: Tensor) -> Tensor:
    """Each feature map position's contribution to the predicted logit minus the mean logit, scaled to [0, 1].

    Both head types are linear, so gradient × feature is each position's exact contribution.
    """
    with use_exact_float32():
        with torch.no_grad():
            features = classifier.model.features(classifier.normalize(images))
        logits = classifier.model.head(features.requires_grad_())
        (gradient,) = torch.autograd.grad((logits.amax(1) - logits.mean(1)).sum(), features)
    contributions = (gradient * features.detach()).sum(1).clamp_min(0).cpu()
    return contributions / contributions.amax((1, 2), keepdim=True).clamp_min(1e-12)


def write_heat_maps(classifier: Classifier, paths: Sequence[Path], output_directory: Path, batch_size: int) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    stem_counts: Counter[str] = Counter()
    batches = iterate_eval_batches(
        lambda index: classifier.load_image(paths[index]), len(paths), classifier.preprocess, batch_size
    )
    for indices, images, _ in batches:
        if not indices:
            continue
        activation_maps = compute_class_activation_map(classifier, images)
        for index, image, activation_map in zip(indices, images, activation_maps, strict=True):
            heat_map = render_heat_map(image, activation_map)
            with _create_numbered_file(output_directory, paths[index].stem, stem_counts) as file:
                heat_map.save(file, "PNG", compress_level=1)


def _create_numbered_file(output_directory: Path, stem: str, stem_counts: Counter[str]) -> BinaryIO:
    """Images from different directories may have the same stem, and a heat map overwrites nothing."""
    while True:
        stem_counts[stem] += 1
        suffix = f"-{stem_counts[stem]}" if stem_counts[stem] > 1 else ""
        with contextlib.suppress(FileExistsError):
            return (output_directory / f"{stem}{suffix}{HEAT_MAP_SUFFIX}").open("xb")
