"""Pixel values whose meaning depends on a bit depth, a color profile or a TIFF tag."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
from PIL import Image, ImageCms

import zoo
from tests.data.test_decode import assert_color, decode_pixels, encode_image
from tests.datasets import write_dataset
from zoo.data.dataset import Dataset
from zoo.data.decode import ImageDecodeError, decode_image
from zoo.errors import ZooError

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def encode_16_bit_png(values):
    file = io.BytesIO()
    height, width, _ = values.shape
    png.Writer(width, height, greyscale=False, bitdepth=16).write(file, values.reshape(height, -1).tolist())
    return file.getvalue()


def encode_tiff(data, bits, channel_count=1, photometric=1, sample_format=1):
    """One row of two pixels."""
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 8, 277: channel_count, 279: len(data)}
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in (tags | {339: sample_format}).items()]
    return struct.pack("<2sHI", b"II", 42, 8 + len(data)) + data + struct.pack("<H", 9) + b"".join(entries) + bytes(4)


def fill_16_bit(value):
    return Image.fromarray(np.full((4, 4), value, np.uint16))


def test_low_bit_dataset_requires_a_depth_which_the_weights_store(cli, trained, score):
    for path in write_dataset("data", train=4, val=2).rglob("*.png"):
        path.write_bytes(encode_16_bit_png(np.asarray(Image.open(path), np.uint16) * 4))
    assert "data.bit_depth=10" in cli.train_error("data")
    assert "data.bit_depth=10" in cli.error("eval", trained, "--data", "data")
    assert "data.bit_depth" in cli.error("predict", trained, "data/val")
    assert score("data", "data.bit_depth=10") == (6, 100)

    cli("export", trained, "--format", "safetensors", "--out", "deep.safetensors", "data.bit_depth=10")
    assert score("data", weights="deep.safetensors") == (6, 100)
    assert zoo.load("deep.safetensors").predict("data/val/green/0.png")[0].label == "green"
    cli("data", "pack", "data", "--out", "pack", "data.bit_depth=10")
    assert score("pack") == (6, 100)
    cli.train("data", "data.bit_depth=10")
    assert zoo.load("run").preprocess.bit_depth == 10


def test_one_dark_image_in_a_full_range_dataset_is_accepted(score):
    for index, path in enumerate(sorted(write_dataset("data", val=2).rglob("*.png"))):
        path.write_bytes(encode_16_bit_png(np.asarray(Image.open(path), np.uint16) * (257 if index else 1)))
    assert score("data")[0] == 6


def write_16_bit_image(path, value, hot_pixel_value=None):
    values = np.full((8, 8), value, np.uint16)
    values[0, 0] = hot_pixel_value or value
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def test_outliers_do_not_hide_a_low_depth():
    for index in range(20):
        write_16_bit_image(f"data/a/{index}.png", 4000 if index else 65535, hot_pixel_value=65535)
    with pytest.raises(ZooError, match="bit_depth=12"):
        Dataset("data").load_split("all")
    assert decode_image(Path("data/a/1.png"), bit_depth=12).unique().tolist() == [249, 255]


def test_train_split_determines_the_depth():
    write_16_bit_image("data/train/a/0.png", 60000)
    write_16_bit_image("data/val/a/0.png", 4000)
    assert len(Dataset("data").load_split("val")) == 1
    Image.new("L", (8, 8)).save("data/train/a/0.png")
    with pytest.raises(ZooError, match="bit_depth=12"):
        Dataset("data").load_split("val")


def test_depth_is_read_from_the_file():
    assert_color(encode_tiff(b"\x80\x08\x00\x00", bits=12), 128)
    assert_color(encode_image(fill_16_bit(512), "TIFF", tiffinfo={281: 1023}), 128)
    assert_color(b"P5 1 1 1023\n\x02\x00", 128)
    for value in (512, 512 << 6):
        content, chunk = encode_image(fill_16_bit(value), "PNG"), b"sBIT\x0a"
        assert_color(content[:33] + b"\0\0\0\1" + chunk + zlib.crc32(chunk).to_bytes(4) + content[33:], 128)


def test_configured_depth_applies_to_gray_and_color():
    color_tiff = encode_tiff(np.full(6, 512, "<u2").tobytes(), bits=16, channel_count=3, photometric=2)
    for content in (encode_image(fill_16_bit(512), "TIFF"), color_tiff):
        assert decode_image(content, bit_depth=10).unique().tolist() == [128]
        with pytest.raises(ImageDecodeError, match="bit_depth=9"):
            decode_image(content, bit_depth=9)


def test_tiff_photometric_and_sample_format_tags_are_applied():
    assert_color(encode_tiff(b"\x10\x10", bits=8, photometric=0), 239)
    assert_color(encode_tiff(b"\x10\x10\x10\x10", bits=16, photometric=0), 239)
    assert_color(encode_tiff(b"\xf0\xf0", bits=8, sample_format=2), 112)
    assert_color(encode_image(Image.new("RGB", (4, 4), (200, 60, 30)).convert("LAB"), "TIFF"), (200, 60, 30), 3)


@pytest.mark.parametrize(("file_format", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "RGB")])
def test_color_profile_is_converted_to_srgb(file_format, mode):
    swapped_profile = SRGB_PROFILE.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    image = Image.new("RGB", (16, 16), (204, 102, 51)).convert(mode)
    assert_color(encode_image(image, file_format, icc_profile=swapped_profile), (51, 102, 204), 3)
    untagged = decode_pixels(encode_image(image, file_format))
    for profile in (SRGB_PROFILE, b"not a profile", SRGB_PROFILE[:200]):
        assert (decode_pixels(encode_image(image, file_format, icc_profile=profile)) == untagged).all()
