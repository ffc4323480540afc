"""An augmented training batch for inspection, loaded without a model, a cache or worker processes."""

from torch import Tensor

from zoo.config import Config
from zoo.data.augmentation import TrainAugmentation
from zoo.data.cache import create_image_reader
from zoo.data.crops import CropSampler, RandomCrop
from zoo.data.loader import BatchRequest
from zoo.data.sampler import BatchSampler
from zoo.data.samples import Samples
from zoo.data.worker_loader import CropDataset
from zoo.preprocess import Preprocess


def load_preview_batch(config: Config, samples: Samples, preprocess: Preprocess) -> tuple[Tensor, Tensor]:
    """Return the first batch at `data.image_size`: pixels from 0 to 255, and labels or class probabilities."""
    image_size, uncached = preprocess.image_size, config.with_data(cache=False).data
    read_image, _ = create_image_reader(samples, uncached, config.augment.min_crop_area, image_size)
    sampler, crop = BatchSampler.from_config(config, samples), RandomCrop(config.augment, preprocess)
    batch, _ = CropDataset(CropSampler(samples, sampler, crop, config.seed), read_image)[BatchRequest(0, image_size)]
    return TrainAugmentation(config.augment, preprocess, len(samples.classes), config.seed)(0, batch)
