import itertools
import math
from contextlib import closing

import pytest
import torch

from tests.datasets import write_image
from tests.training.helpers import create_components
from zoo.config import list_shipped_configs, load_config
from zoo.data.augmentation import TrainAugmentation
from zoo.data.class_names import load_imagenet_classes
from zoo.data.loader import Batch, BatchRequest
from zoo.preprocess import Preprocess
from zoo.training.optim.learning_rate import ScaledLearningRate
from zoo.training.schedule import Schedule

CONFIGS = [name for name in list_shipped_configs() if name.startswith("imagenet/")]
IMAGE_COUNT = 1_281_167
# The batch size, and the learning rate at the start of some epochs, counted from 0.
LINEAR = 1024, {0: 0.5, 60: 0.375, 120: 0.25, 239: 0.5 / 240, 240: 0}
COSINE = 1024, {0: 0, 1: 0.1, 2.5: 0.25, 5: 0.5, 153.75: 0.25 + 0.5**2.5, 302.5: 0.25, 600: 0}
STEPS = 256, {0: 0.1, 44.9: 0.1, 45: 0.01, 59.9: 0.01, 60: 1e-3, 65: 1e-4, 70: 1e-5, 75: 1e-6, 80: 1e-6}


@pytest.fixture(scope="module")
def imagenet_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("imagenet")
    photos = {split: write_image(root / f".{split}.jpg", size=(80, 60)) for split in ("train", "val")}
    for split, wordnet_id in itertools.product(("train", "val"), load_imagenet_classes()):
        (root / split / wordnet_id).mkdir(parents=True)
        (root / split / wordnet_id / "0.JPEG").hardlink_to(photos[split])
    return root


def test_every_shufflenet_and_channelnet_has_a_config():
    assert {load_config(name).model.name for name in CONFIGS} == {
        *("shufflenet_v1", "shufflenet_v2", "channelnet_v1", "channelnet_v2", "channelnet_v3")
    }


@pytest.mark.parametrize("name", CONFIGS)
def test_learning_rate_matches_the_published_recipe(name):
    config = load_config(name)
    batch_size, rates = STEPS if "channelnet" in name else COSINE if name.endswith(("x1_5", "x2_0")) else LINEAR
    schedule = Schedule(config.train, config.optim, 224, math.ceil(IMAGE_COUNT / config.train.batch_size))
    assert (config.train.batch_size, config.train.epochs) == (batch_size, max(rates))
    for epoch, rate in rates.items():
        step = min(round(epoch * schedule.steps_per_epoch), schedule.total_steps - 1)
        actual = ScaledLearningRate.from_config(config.optim, batch_size).peak * schedule.get_learning_rate_factor(step)
        assert actual == pytest.approx(rate, rel=1e-3, abs=0 if rate else 1e-4), epoch


@pytest.mark.parametrize("name", CONFIGS)
def test_first_steps_run_on_1000_classes(imagenet_directory, name):
    overrides = "data.cache=false", "train.batch_size=4", "train.accumulation=1", "data.workers=0"
    train_step, loader, metadata = create_components(name, imagenet_directory, overrides)
    is_long = name.endswith(("x1_5", "x2_0"))
    assert (metadata.classes[0], len(metadata.classes)) == ("tench", 1000)
    assert (metadata.preprocess.image_size, metadata.preprocess.resize) == (
        224,
        232 if is_long else 256,
    )
    requests = [BatchRequest(step, train_step.get_input_size(step)) for step in range(2)]
    with closing(loader.load_batches(requests)) as batches:
        for step, batch in enumerate(batches):
            assert batch.images.shape[2:] == ((176, 176) if is_long else (224, 224))
            assert train_step(step, batch).item() == pytest.approx(math.log(1000), abs=2)


def test_channelnet_recipe_adds_lighting_noise_and_normalizes_over_64_images():
    config = load_config("imagenet/channelnet_v2", ["augment.color_jitter=0"])
    assert config.train.batch_size // config.train.accumulation == 64
    augmentation = TrainAugmentation(config.augment, Preprocess(image_size=8, resize=8), 2, seed=0)
    images, _ = augmentation(0, Batch(torch.full((4000, 3, 2, 2), 128, dtype=torch.uint8), torch.zeros(4000).long()))
    assert torch.equal(images[:, :, 0, 0], images[:, :, 1, 1])
    deviations = torch.linalg.eigvalsh(images[:, :, 0, 0].T.double().cov()).sqrt() / 255
    assert deviations.tolist() == pytest.approx([0.00045, 0.00188, 0.02175], rel=0.05)
