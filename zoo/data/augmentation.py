"""The augmentations that run on a whole batch. The host draws their parameters, and the batch's device applies them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from zoo.config import AugmentConfig
from zoo.data.image_operations import COLOR_JITTER_OPERATIONS, TRIVIAL_AUGMENT_OPERATIONS
from zoo.data.loader import Batch
from zoo.data.mixing import create_box_mask, draw_mixing, mix_samples
from zoo.data.rng import RngStream, create_rng
from zoo.device import to_device
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.preprocess import Preprocess

_MAGNITUDE_COUNT = 30
_ERASED_AREA_RANGE = (0.02, 0.33)
_MAX_ERASED_LOG_ASPECT = math.log(3.3)
# The principal components of ImageNet's RGB values, as rows scaled by their eigenvalues, in pixel units.
_LIGHTING_COMPONENTS = (255 * np.array([[0.2175], [0.0188], [0.0045]])) * np.array(
    [[-0.5675, -0.5808, -0.5836], [0.7192, -0.0045, -0.6948], [0.4009, -0.8140, 0.4203]]
)


class AugmentationParameters(NamedTuple):
    """None for an augmentation that is off."""

    jitter_strengths: Tensor | None = None
    trivial_operations: NDArray[np.int64] | None = None
    trivial_strengths: Tensor | None = None
    erased_boxes: Tensor | None = None
    erased_color: Tensor | None = None
    mixing: Tensor | None = None
    lighting_offsets: Tensor | None = None


class TrainAugmentation:
    """Color operations and erasing, then mixup or cutmix, as a pure function of the seed, the step and the rank."""

    def __init__(
        self,
        config: AugmentConfig,
        preprocess: Preprocess,
        num_classes: int,
        seed: int,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self._config, self._num_classes = config, num_classes
        self._mean_color = 255 * np.array(preprocess.mean)
        self._seed, self._distributed = seed, distributed
        self.can_capture = not config.trivial_augment
        """Whether a CUDA graph can capture `apply`. TrivialAugment launches different kernels for each batch."""

    def __call__(self, step: int, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.apply(batch, self.draw_parameters(step, batch))

    def draw_parameters(self, step: int, batch: Batch) -> AugmentationParameters:
        """The order of the draws is part of the run state's format."""
        config, count, size = self._config, len(batch.images), batch.images.shape[-1]
        rng = create_rng(self._seed, RngStream.EFFECTS, step * self._distributed.world_size + self._distributed.rank)

        def upload_values(values: ArrayLike) -> Tensor:
            return to_device(torch.as_tensor(values, dtype=torch.float32), batch.images.device)

        jitter = operations = strengths = boxes = color = mixing = lighting = None
        if config.color_jitter:
            jitter = upload_values(rng.uniform(-config.color_jitter, config.color_jitter, (3, count, 1, 1, 1)))
        if config.trivial_augment:  # One uniformly drawn operation and strength per image (Müller and Hutter, 2021).
            operations = rng.integers(len(TRIVIAL_AUGMENT_OPERATIONS), size=count)
            magnitudes = rng.integers(-_MAGNITUDE_COUNT, _MAGNITUDE_COUNT + 1, (count, 1, 1, 1))
            strengths = upload_values(0.99 * magnitudes / _MAGNITUDE_COUNT)
        if config.erasing:
            boxes, color = (
                upload_values(_draw_erased_boxes(count, size, config.erasing, rng)),
                upload_values(self._mean_color),
            )
        if config.mixup or config.cutmix:
            mixing = upload_values(draw_mixing(config, size, rng))
        if config.lighting:
            lighting = upload_values(
                (rng.normal(0, config.lighting, (count, 3)) @ _LIGHTING_COMPONENTS)[:, :, None, None]
            )
        return AugmentationParameters(jitter, operations, strengths, boxes, color, mixing, lighting)

    def apply(self, batch: Batch, parameters: AugmentationParameters) -> tuple[Tensor, Tensor]:
        """Return pixels from 0 to 255, and their labels or class probabilities."""
        images, labels = batch
        jitter, operations, strengths, boxes, color, mixing, lighting = parameters
        if jitter is not None or strengths is not None or boxes is not None:
            images = images.to(torch.float32, memory_format=torch.contiguous_format)
        if jitter is not None:
            for operation, jitter_strengths in zip(COLOR_JITTER_OPERATIONS, jitter, strict=True):
                images = operation(images, jitter_strengths)
        if lighting is not None:
            images = (images + lighting).clamp_(0, 255)
        if operations is not None and strengths is not None:
            _apply_trivial_augment(images, operations, strengths)
        if boxes is not None and color is not None:
            images = torch.where(create_box_mask(boxes, images.shape[-1]), color[:, None, None], images)
        return (images, labels) if mixing is None else mix_samples(images, labels, self._num_classes, mixing)


def _apply_trivial_augment(images: Tensor, operations: NDArray[np.int64], strengths: Tensor) -> None:
    for operation in np.unique(operations):
        indices = to_device(torch.from_numpy(np.flatnonzero(operations == operation)), images.device)
        selected = images.index_select(0, indices), strengths.index_select(0, indices)
        images.index_copy_(0, indices, TRIVIAL_AUGMENT_OPERATIONS[operation](*selected))


def _draw_erased_boxes(count: int, size: int, probability: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """(4, count) tops, lefts, heights and widths. An image that is not erased has an empty box."""
    areas = size**2 * rng.uniform(*_ERASED_AREA_RANGE, count) * (rng.random(count) < probability)
    aspects = np.exp(_MAX_ERASED_LOG_ASPECT * rng.uniform(-1, 1, count))
    lengths = np.sqrt([areas * aspects, areas / aspects]).round().clip(max=size)
    return np.concatenate((np.floor(rng.random((2, count)) * (size - lengths + 1)), lengths))
