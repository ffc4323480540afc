from pathlib import Path

import pytest
from PIL import Image

from tests.datasets import COLORS, count_split_samples, write_image


def write_mask(path, size=(8, 8)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.linear_gradient("L").point(lambda value: 255 * (value > 128)).resize(size, Image.Resampling.NEAREST).save(
        path
    )


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [("images/1.png", "masks/1.png"), ("1.png", "1_mask.png"), ("fish/1.png", "fish GT/1.jpg")],
)
def test_masks_are_skipped_and_named(cli, trained, image_name, mask_name):
    for color in COLORS:
        write_image(f"data/{color}/{image_name}", color, size=(8, 8))
        write_mask(f"data/{color}/{mask_name}")
    result = cli("eval", trained, "--data", "data", "--json")
    assert (result.json["images"], result.json["top1"]) == (3, 100)
    assert f"(segmentation mask): data/blue/{mask_name}" in result.err


def test_photo_named_mask_is_a_sample(score):
    for name in ("masks/1.png", "with_mask.png", "other.png"):
        write_image(f"data/red/{name}")
    assert score("data") == (3, 100)


def test_images_and_masks_are_not_two_classes(cli):
    for index in range(4):
        write_image(f"data/images/{index}.png")
        write_mask(f"data/masks/{index}.png")
    assert "no labels" in cli.train_error("data")


@pytest.mark.parametrize("class_name", ["a", "mask"])
@pytest.mark.parametrize(
    ("image_name", "mask_name", "mask_size"),
    [
        ("1.png", "BinaryMasks/1.png", 8),
        ("1.png", "segmaps/1.png", 8),
        ("1.png", "segmented/1.png", 8),
        ("1.png", "1_lesionMask.png", 8),
        ("img_1.png", "mask_1.png", 8),
        ("mask_1.png", "mask_1_mask.png", 8),
        ("1.png", "masks/1.png", 4),
        ("images/1.png", "lesionGT/other.png", 4),
    ],
)
def test_mask_names_are_recognized(class_name, image_name, mask_name, mask_size):
    write_image(f"data/{class_name}/{image_name}", size=(8, 8))
    write_mask(f"data/{class_name}/{mask_name}", (mask_size, mask_size))
    assert count_split_samples("data") == {"all": 1}


@pytest.mark.parametrize(
    ("other_name", "other_size", "name"),
    [("scan_1.png", 8, "label_1.png"), ("4.png", 8, "mask_1.png"), ("1.png", 4, "labels/1.png")],
)
def test_graphic_without_paired_image_is_a_sample(other_name, other_size, name):
    write_mask(f"data/shipping/{other_name}", (other_size, other_size))
    write_mask(f"data/shipping/{name}")
    assert count_split_samples("data") == {"all": 2}
