"""Crops, color operations, erasing, mixup and cutmix."""

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as reference

from tests.training.helpers import load_default_config
from zoo.data import image_operations as operations
from zoo.data.augmentation import TrainAugmentation
from zoo.data.crops import RandomCrop
from zoo.data.loader import Batch
from zoo.preprocess import Preprocess


def augment_image(overrides, image, mode="crop", count=32):
    config, preprocess = load_default_config(overrides).augment, Preprocess(image_size=32, resize=32, mode=mode)
    random_crop = RandomCrop(config, preprocess)
    crops = [
        random_crop.compute_crop(*image.shape[1:], row)
        for row in random_crop.draw_uniforms(count, np.random.default_rng(0))
    ]
    images = torch.stack([crop.apply(image, 32, preprocess) for crop in crops])
    return TrainAugmentation(config, preprocess, 2, seed=0)(0, Batch(images, torch.zeros(count)))[0]


def test_flips_can_be_disabled():
    ramp = torch.arange(0, 256, 4, dtype=torch.uint8).expand(3, 64, 64)
    is_increasing = lambda images: (images[:, 0, 0, -1] > images[:, 0, 0, 0]).tolist()  # noqa: E731
    assert set(is_increasing(augment_image("augment.flip=true", ramp))) == {True, False}
    assert set(is_increasing(augment_image("augment.flip=false", ramp))) == {True}


@pytest.mark.parametrize("effect", ["color_jitter=0.4", "trivial_augment=true", "erasing=1", "min_crop_area=0.3"])
def test_each_augmentation_varies_per_image(effect):
    image = torch.randint(256, (3, 32, 32), dtype=torch.uint8)
    base_overrides = "augment.flip=false" + ("" if "crop" in effect else " augment.min_crop_area=1")
    assert len(augment_image(f"{base_overrides} augment.{effect}", image).unique(dim=0)) > 16
    assert (augment_image("augment.flip=false augment.min_crop_area=1", image) == image).all()


@pytest.mark.parametrize(
    ("batched", "single"),
    [
        (operations.adjust_brightness, lambda image, strength: reference.adjust_brightness(image, 1 + strength)),
        (operations.adjust_contrast, lambda image, strength: reference.adjust_contrast(image, 1 + strength)),
        (operations.adjust_saturation, lambda image, strength: reference.adjust_saturation(image, 1 + strength)),
        (operations.adjust_sharpness, lambda image, strength: reference.adjust_sharpness(image, 1 + strength)),
        (operations.posterize, lambda image, strength: reference.posterize(image, 8 - round(6 * abs(strength)))),
        (operations.solarize, lambda image, strength: reference.solarize(image, 255 * (1 - abs(strength)))),
        (operations.autocontrast, lambda image, strength: reference.autocontrast(image)),
        (operations.equalize, lambda image, strength: reference.equalize(image)),
        (
            operations.rotate,
            lambda image, strength: reference.rotate(image, 135 * strength, InterpolationMode.BILINEAR),
        ),
    ],
)
def test_batched_operations_match_torchvision(batched, single):
    images, strengths = torch.randint(30, 200, (4, 3, 24, 24), dtype=torch.uint8), [-0.9, -0.3, 0.2, 0.7]
    expected = torch.stack([single(image, strength) for image, strength in zip(images, strengths, strict=True)])
    torch.testing.assert_close(
        batched(images.float(), torch.tensor(strengths).view(4, 1, 1, 1)), expected.float(), atol=2, rtol=0
    )


def test_erasing_matches_its_probability_and_area():
    erased = augment_image("augment.erasing=0.25", torch.zeros(3, 32, 32, dtype=torch.uint8), count=400) > 0
    erased_fractions = erased.flatten(1).float().mean(1)
    assert 0.18 < (erased_fractions > 0).float().mean() < 0.32
    assert 0.01 < erased_fractions[erased_fractions > 0].min() < erased_fractions.max() < 0.36


@pytest.mark.parametrize(("mode", "keeps_the_end"), [("crop", False), ("pad", True), ("stretch", True)])
def test_only_crop_mode_removes_the_end_of_a_long_image(mode, keeps_the_end):
    strip = torch.zeros(3, 640, 120, dtype=torch.uint8)
    strip[:, :200] = 255
    assert (Preprocess(image_size=32, resize=36, mode=mode)(strip).max() == 255) == keeps_the_end
    assert (augment_image("", strip, mode).flatten(1).amax(1).float().median() == 255) == keeps_the_end


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixed_labels_match_the_mixed_pixels(kind):
    labels = torch.tensor([0, 1, 0, 1])
    images = labels.float().view(4, 1, 1, 1).repeat(1, 3, 16, 16)
    config, preprocess = load_default_config(f"augment.{kind}=4").augment, Preprocess(image_size=16, resize=16)
    mixed, targets = TrainAugmentation(config, preprocess, 2, seed=0)(0, Batch(images, labels))
    assert 0 < targets[0, 1] < 1
    torch.testing.assert_close(mixed.mean((1, 2, 3)), targets[:, 1])
