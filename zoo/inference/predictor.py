"""The base class of classifiers: decodes and batches images, and ranks the classes from a subclass's logits."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from zoo.data.bit_depth import MAX_LOW_PREDICTION_PEAK, estimate_peak
from zoo.data.decode import ImageDecodeError, ImageSource, decode_image
from zoo.data.eval_loader import iterate_eval_batches
from zoo.data.history import TrainingHistory
from zoo.errors import ZooError
from zoo.preprocess import Preprocess

ImageLike = str | os.PathLike[str] | bytes | Image.Image | NDArray[np.uint8]

BATCH_SIZE = 32


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float
    top: list[tuple[str, float]]
    """The most probable classes and their probabilities, in descending order."""


class Predictor(ABC):
    def __init__(self, classes: Iterable[str], preprocess: Preprocess, history: TrainingHistory) -> None:
        self.classes, self.preprocess = list(classes), preprocess
        self.held_out, self.trained_on = history.held_out, history.trained_on
        if len(self.classes) < 2:
            raise ZooError(
                f"The weights have the single class '{self.classes[0]}', which would get 100% for every image. "
                "Run `zoo import` again with two class names: the negative one, then the positive one."
            )

    @abstractmethod
    def predict_logits(self, images: Tensor) -> Tensor:
        """Logits on the CPU, for a uint8 batch that `preprocess` has resized."""

    def predict(
        self, images: ImageLike | Iterable[ImageLike], top: int = 5, batch_size: int = BATCH_SIZE
    ) -> list[Prediction]:
        """One prediction for each path, encoded file, Pillow image or uint8 (H, W, 3) RGB array."""
        is_single_image = isinstance(images, str | os.PathLike | bytes | Image.Image)
        is_single_image = is_single_image or (isinstance(images, np.ndarray) and images.ndim < 4)
        sources: list[ImageLike] = [images] if is_single_image else list(images)  # type: ignore[list-item,arg-type]
        predictions: list[Prediction] = []
        for source, result in zip(sources, self.iterate_predictions(sources, top, batch_size), strict=True):
            if isinstance(result, ImageDecodeError):
                name = source if isinstance(source, str | os.PathLike) else f"image {len(predictions)}"
                raise ImageDecodeError(f"Cannot read {name}: {result}")
            predictions.append(result)
        return predictions

    def iterate_predictions(
        self, images: Sequence[ImageLike], top: int = 5, batch_size: int = BATCH_SIZE
    ) -> Iterator[Prediction | ImageDecodeError]:
        """Yield results in input order, with an `ImageDecodeError` in place of each unreadable image."""
        if top < 1 or batch_size < 1:
            raise ZooError(f"top and batch_size must be at least 1, got top={top} and batch_size={batch_size}.")
        self._require_known_bit_depth(images)
        for batch in iterate_eval_batches(
            lambda index: self.load_image(images[index]), len(images), self.preprocess, batch_size
        ):
            results: dict[int, Prediction | ImageDecodeError] = {
                index: ImageDecodeError(reason) for index, reason in batch.unreadable.items()
            }
            if batch.indices:
                results.update(
                    zip(batch.indices, self._rank_classes(self.predict_logits(batch.images), top), strict=True)
                )
            yield from (results[index] for index in sorted(results))

    def load_image(self, image: ImageLike) -> Tensor:
        """Decode one input of `predict` at the bit depth of the training images."""
        return decode_image(_convert_to_source(image), bit_depth=self.preprocess.bit_depth)

    def _require_known_bit_depth(self, images: Sequence[ImageLike]) -> None:
        def get_source(index: int) -> ImageSource:
            image = images[index]
            return _convert_to_source(image) if isinstance(image, str | os.PathLike | bytes | Image.Image) else b""

        peak = 0 if self.preprocess.bit_depth else estimate_peak(get_source, len(images))
        if 0 < peak <= MAX_LOW_PREDICTION_PEAK:
            raise ZooError(
                f"The 16-bit images have almost no value above {peak:,}, so they would be almost black, and the "
                "weights store no bit depth. Store one with "
                "`zoo export WEIGHTS --format safetensors --out FILE data.bit_depth=N`."
            )

    def _rank_classes(self, logits: Tensor, top: int) -> Iterator[Prediction]:
        if not logits.isfinite().all():
            raise ZooError("The model's logits are not finite, so its weights or its mean and std are invalid.")
        probabilities, labels = logits.softmax(1).topk(min(top, len(self.classes)))
        for row_labels, row_probabilities in zip(labels.tolist(), probabilities.tolist(), strict=True):
            ranked = [(self.classes[label], p) for label, p in zip(row_labels, row_probabilities, strict=True)]
            yield Prediction(*ranked[0], ranked)


def _convert_to_source(image: ImageLike) -> ImageSource:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, bytes | Image.Image):
        return image
    is_pixel_array = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim in (2, 3)
    if not is_pixel_array or image.shape[2:] not in ((), (3,), (4,)):
        raise ImageDecodeError("it is not a path, an encoded file, a Pillow image or a uint8 (H, W, 3) array")
    return Image.fromarray(image)
