"""Color and geometric operations on float (N, 3, S, S) batches with values from 0 to 255.

Each takes (N, 1, 1, 1) strengths from -1 to 1. torchvision's take one strength per call, and so need a call per image.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo.device import to_device

type Operation = Callable[[Tensor, Tensor], Tensor]


def adjust_brightness(images: Tensor, strengths: Tensor) -> Tensor:
    return (images * (1 + strengths)).clamp_max_(255)


def adjust_contrast(images: Tensor, strengths: Tensor) -> Tensor:
    return _extrapolate(images, _to_grayscale(images).mean((2, 3), keepdim=True), strengths)


def adjust_saturation(images: Tensor, strengths: Tensor) -> Tensor:
    return _extrapolate(images, _to_grayscale(images), strengths)


def adjust_sharpness(images: Tensor, strengths: Tensor) -> Tensor:
    blurred = images.clone()
    kernel = to_device(torch.tensor([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13, images.device).expand(3, 1, 3, 3)
    blurred[..., 1:-1, 1:-1] = F.conv2d(images, kernel, groups=3)
    return _extrapolate(images, blurred, strengths)


def posterize(images: Tensor, strengths: Tensor) -> Tensor:
    step = 2 ** (6 * strengths.abs()).round()
    return (images / step).floor_().mul_(step)


def solarize(images: Tensor, strengths: Tensor) -> Tensor:
    return torch.where(images >= 255 * (1 - strengths.abs()), 255 - images, images)


def autocontrast(images: Tensor, _strengths: Tensor) -> Tensor:
    minimum, maximum = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(maximum > minimum, (images - minimum) * (255 / (maximum - minimum)), images)


def equalize(images: Tensor, _strengths: Tensor) -> Tensor:
    from torchvision.transforms.v2 import functional  # torchvision is slow to import.

    return functional.equalize(images.round().to(torch.uint8)).float()


def rotate(images: Tensor, strengths: Tensor) -> Tensor:
    angles = math.radians(135) * strengths.flatten()
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    return _warp(images, torch.stack((cos, -sin, zero, sin, cos, zero), 1).view(-1, 2, 3))


def _create_affine_operation(row: int, column: int, scale: float = 1) -> Operation:
    """A shear or a translation, which sets one element of the identity matrix."""

    def transform_images(images: Tensor, strengths: Tensor) -> Tensor:
        matrices = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
        matrices[:, row, column] = scale * strengths.flatten()
        return _warp(images, matrices)

    return transform_images


def _warp(images: Tensor, matrices: Tensor) -> Tensor:
    """`matrices` map an output position to an input position, with the image spanning -1 to 1."""
    return F.grid_sample(images, F.affine_grid(matrices, list(images.shape), align_corners=False), align_corners=False)


def _extrapolate(images: Tensor, baseline: Tensor, strengths: Tensor) -> Tensor:
    return torch.lerp(images, baseline, -strengths).clamp_(0, 255)


def _to_grayscale(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


COLOR_JITTER_OPERATIONS: tuple[Operation, ...] = (adjust_brightness, adjust_contrast, adjust_saturation)

# TrivialAugment's published "wide" ranges, with its translation of 32 px taken as a fraction of 224 px.
_MAX_TRANSLATION = 2 * 32 / 224
TRIVIAL_AUGMENT_OPERATIONS: tuple[Operation, ...] = (
    lambda images, _strengths: images,
    *COLOR_JITTER_OPERATIONS,
    *(adjust_sharpness, posterize, solarize, autocontrast, equalize, rotate),
    *(_create_affine_operation(0, 1), _create_affine_operation(1, 0)),
    *(_create_affine_operation(0, 2, _MAX_TRANSLATION), _create_affine_operation(1, 2, _MAX_TRANSLATION)),
)
