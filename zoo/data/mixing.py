"""Mixup (Zhang et al., arXiv 1710.09412) and cutmix (Yun et al., arXiv 1905.04899).

Both blend a box of each image with the previous image of the batch. Mixup's box is the whole image, and cutmix's
weight is 1.
"""

import math

import numpy as np
import torch
from torch import Tensor

from zoo.config import AugmentConfig
from zoo.data.rng import seed_torch_rng


def draw_mixing(config: AugmentConfig, size: int, rng: np.random.Generator) -> list[float]:
    """Return the box's top, left, height and width, and the weight of the other image within it."""
    choices = [(alpha, is_cutmix) for alpha, is_cutmix in ((config.mixup, False), (config.cutmix, True)) if alpha]
    # These draws equal torchvision's, which the runs of format version 1 used.
    with seed_torch_rng(rng):
        alpha, is_cutmix = choices[rng.integers(len(choices))]
        weight = 1 - float(torch.distributions.Beta(torch.tensor([alpha]), torch.tensor([alpha])).sample())
        if not is_cutmix:
            return [0, 0, size, size, weight]
        column, row = (int(torch.randint(size, (1,))) for _ in range(2))
    radius = int(0.5 * math.sqrt(weight) * size)
    top, left = max(0, row - radius), max(0, column - radius)
    return [top, left, min(size, row + radius) - top, min(size, column + radius) - left, 1]


def mix_samples(images: Tensor, labels: Tensor, num_classes: int, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mixed images and their class probabilities, for the `parameters` from `draw_mixing`."""
    size, weight = images.shape[-1], parameters[4]
    images = images.float()
    mixed = images.lerp(images.roll(1, 0), weight * create_box_mask(parameters[:4, None], size))
    targets = (labels[:, None] == torch.arange(num_classes, device=labels.device)).float()
    return mixed, targets.lerp(targets.roll(1, 0), weight * parameters[2] * parameters[3] / size**2)


def create_box_mask(boxes: Tensor, size: int) -> Tensor:
    """(N, 1, size, size) masks for (4, N) tops, lefts, heights and widths."""
    offsets = torch.arange(size, device=boxes.device) - boxes[:2, :, None]
    rows, columns = (offsets >= 0) & (offsets < boxes[2:, :, None])
    return rows[:, None, :, None] & columns[:, None, None, :]
