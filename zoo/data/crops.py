"""Which image, crop and flip each row of a training batch has. All loaders share these."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from zoo.config import AugmentConfig
from zoo.data.decode import ImageDecodeError
from zoo.data.rng import RngStream, create_rng
from zoo.data.sampler import BatchSampler
from zoo.data.samples import Samples
from zoo.data.unreadable import get_max_unreadable_count
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.preprocess import Preprocess

_MAX_LOG_ASPECT = math.log(4 / 3)
_ATTEMPT_COUNT = 10


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    flip: bool

    def slice_image(self, image: Tensor) -> Tensor:
        return image[:, self.top : self.top + self.height, self.left : self.left + self.width]

    def apply(self, image: Tensor, size: int, preprocess: Preprocess) -> Tensor:
        """uint8 (3, H, W) to uint8 (3, size, size)."""
        square = preprocess.fit(self.slice_image(image), size)
        return square.flip(2) if self.flip else square


class HasShape(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


class RandomCrop:
    """Inception's random crop. In pad and stretch modes, its aspect ratio varies around the image's own."""

    def __init__(self, config: AugmentConfig, preprocess: Preprocess) -> None:
        self.preprocess = preprocess
        self._min_area, self._can_flip = config.min_crop_area, config.flip

    @staticmethod
    def draw_uniforms(count: int, rng: np.random.Generator) -> list[list[float]]:
        """A fixed number of uniform values per image, so that no image's size affects another's crop."""
        return rng.random((count, 2 * _ATTEMPT_COUNT + 3)).tolist()

    def compute_crop(self, height: int, width: int, draws: list[float]) -> Crop:
        is_square, flip = self.preprocess.mode == "crop", self._can_flip and draws[-1] < 0.5
        for attempt in range(_ATTEMPT_COUNT if self._min_area < 1 else 0):
            area = height * width * (self._min_area + (1 - self._min_area) * draws[2 * attempt])
            aspect = math.exp(_MAX_LOG_ASPECT * (2 * draws[2 * attempt + 1] - 1)) * (1 if is_square else width / height)
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = int(draws[-3] * (height - rows + 1)), int(draws[-2] * (width - columns + 1))
                return Crop(top, left, rows, columns, flip)
        rows, columns = (min(height, width),) * 2 if is_square else (height, width)
        return Crop((height - rows) // 2, (width - columns) // 2, rows, columns, flip)


class CropSampler:
    """This process's shard of each batch, as a pure function of the seed and the step."""

    def __init__(
        self,
        samples: Samples,
        sampler: BatchSampler,
        random_crop: RandomCrop,
        seed: int,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.samples, self.preprocess = samples, random_crop.preprocess
        self._sampler, self._random_crop, self._seed = sampler, random_crop, seed
        self._shard = slice(distributed.rank, None, distributed.world_size)
        self.shard_size = len(range(sampler.batch_size)[self._shard])

    def iterate_crops[Image: HasShape](
        self, step: int, read_image: Callable[[int], Image], errors: dict[int, str]
    ) -> Iterator[tuple[int, Image, Crop]]:
        """Yield each row's label, (3, H, W) image and crop.

        A random sample replaces an unreadable one, which is added to `errors`. Too many errors end the iteration.
        """
        indices = self._sampler.get_batch_indices(step)[self._shard].tolist()
        rng = create_rng(self._seed, RngStream.CROPS, step)
        all_draws = self._random_crop.draw_uniforms(self._sampler.batch_size, rng)[self._shard]
        for index, draws in zip(indices, all_draws, strict=True):
            while True:
                try:
                    image = read_image(index)
                    break
                except ImageDecodeError as error:
                    errors[index] = str(error)
                if len(errors) > get_max_unreadable_count(len(self.samples)):
                    return
                index = int(rng.integers(len(self.samples)))
            _, height, width = image.shape
            yield int(self.samples.labels[index]), image, self._random_crop.compute_crop(height, width, draws)
