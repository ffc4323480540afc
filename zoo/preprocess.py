"""The test-time transform, which is stored with the weights."""

from typing import Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator
from torch import Tensor
from torch.nn import functional as F

from zoo.device import DeviceContext, to_device
from zoo.limits import MAX_IMAGE_SIZE, MAX_RESIZE_RATIO

# Upscaling all of a very elongated image, only to keep its center, could take gigabytes.
_MAX_ASPECT_RATIO = 8


class Preprocess(BaseModel):
    """How an RGB image of any shape becomes the network's square input."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    image_size: int = Field(ge=1, le=MAX_IMAGE_SIZE)
    mode: Literal["crop", "pad", "stretch"] = "crop"
    resize: int = Field(ge=1, description="In crop mode, the short side before the center crop")
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    bit_depth: int | None = Field(default=None, ge=8, le=16, description="The depth of 16-bit files that declare none")

    @model_validator(mode="after")
    def _validate_resize(self) -> Self:
        if self.mode == "crop" and not self.image_size <= self.resize <= MAX_RESIZE_RATIO * self.image_size:
            raise ValueError(
                f"resize must be 1 to {MAX_RESIZE_RATIO} times image_size={self.image_size}, got {self.resize}"
            )
        return self

    def __call__(self, image: Tensor) -> Tensor:
        """uint8 (3, H, W) to uint8 (3, image_size, image_size)."""
        if self.mode != "crop":
            return self.fit(image, self.image_size)
        short = min(image.shape[1:])
        image = _crop_center(image, short * _MAX_ASPECT_RATIO)
        height, width = (self.resize * side // short for side in image.shape[1:])
        return _crop_center(self._resize(image, height, width), self.image_size)

    def at_size(self, image_size: int) -> "Preprocess":
        """The same view of an image, at another size."""
        resize = round(self.resize * image_size / self.image_size)
        return self.model_copy(update={"image_size": image_size, "resize": resize})

    def fit(self, image: Tensor, size: int) -> Tensor:
        """All of `image` in a square: padded with black in pad mode, otherwise stretched."""
        if self.mode != "pad":
            return self._resize(image, size, size)
        top, left, height, width = self.compute_fit_box(image.shape[1], image.shape[2], size)
        return F.pad(self._resize(image, height, width), (left, size - width - left, top, size - height - top))

    def compute_fit_box(self, height: int, width: int, size: int) -> tuple[int, int, int, int]:
        """The top, left, height and width of the region that `fit` fills with an image of this shape."""
        if self.mode != "pad":
            return 0, 0, size, size
        rows, columns = (max(1, round(size * side / max(height, width))) for side in (height, width))
        return (size - rows) // 2, (size - columns) // 2, rows, columns

    def _resize(self, image: Tensor, height: int, width: int) -> Tensor:
        return resize_image(image, height, width, self.interpolation)


def resize_image(image: Tensor, height: int, width: int, interpolation: str) -> Tensor:
    if image.shape[1:] == (height, width):
        return image
    # The vectorized kernel requires exactly these strides, and numpy's views cost less than torch's.
    pixels = np.ascontiguousarray(image.numpy().transpose(1, 2, 0))
    batch = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    return F.interpolate(batch, (height, width), mode=interpolation, antialias=True)[0]


def resize_batch(images: Tensor, size: int) -> Tensor:
    """Square floating-point images, on any device."""
    return images if images.shape[-1] == size else F.interpolate(images, size, mode="bilinear", antialias=True)


class Normalizer:
    """Moves a batch of pixels from 0 to 255 to the device and normalizes it there."""

    def __init__(self, preprocess: Preprocess, device_context: DeviceContext) -> None:
        mean, std = torch.tensor([preprocess.mean, preprocess.std], device=device_context.device)
        self._scale, self._shift = 1 / (255 * std), -mean / std
        self._device, self._memory_format = device_context.device, device_context.memory_format

    def __call__(self, images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        images = to_device(images, self._device)
        if images.is_cuda:  # One pass over memory.
            normalized = torch.empty_like(images, dtype=dtype, memory_format=self._memory_format)
            return torch.addcmul(self._shift[:, None, None], images, self._scale[:, None, None], out=normalized)
        # A row of pixels at a time: broadcasting over three channels does not vectorize.
        rows = images.permute(0, 2, 3, 1).flatten(2).to(torch.float32, copy=True)
        scale, shift = (factor.repeat(images.shape[3]) for factor in (self._scale, self._shift))
        normalized = rows.mul_(scale).add_(shift).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
        return normalized.to(dtype).contiguous(memory_format=self._memory_format)


def stack_images(images: list[Tensor]) -> Tensor:
    """(3, H, W) images as one channels-last batch, the order that their pixels already have."""
    return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)


def _crop_center(image: Tensor, size: int) -> Tensor:
    top, left = (max(0, round((side - size) / 2)) for side in image.shape[1:])
    return image[:, top : top + size, left : left + size]
