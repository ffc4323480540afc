import io
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
from PIL import Image

from tests.datasets import SHARED, needs_shared_data, write_image
from zoo.data.decode import ImageDecodeError, decode_image

FORMATS_DIRECTORY = SHARED / "formats"


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode_pixels(source):
    return decode_image(source).permute(1, 2, 0).numpy().astype(int)


def assert_color(source, color, tolerance=0):
    assert np.abs(decode_pixels(source) - color).max() <= tolerance


def test_format_is_detected_from_content():
    Path("really_png.JPEG").write_bytes(encode_image(Image.new("RGB", (4, 4), (1, 2, 3)), "PNG"))
    assert_color(Path("really_png.JPEG"), (1, 2, 3))


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_converts_to_rgb(format):
    assert_color(encode_image(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), format), (255, 0, 0), tolerance=2)


@pytest.mark.parametrize("is_inverted", [True, False])
def test_cmyk_inversion_is_detected(is_inverted):
    cmyk = np.zeros((8, 16, 4), np.uint8)
    cmyk[:, 8:] = (0, 255, 255, 0)
    file = encode_image(Image.frombytes("CMYK", (16, 8), (cmyk if is_inverted else ~cmyk).tobytes()), "JPEG")
    decoded = decode_pixels(file.replace(b"Adobe\0\x64", b"Adobe\0\x65"))
    assert np.abs(decoded[0, [0, 15]] - [(255, 255, 255), (255, 0, 0)]).max() < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation, format):
    upright = np.kron(np.arange(6, dtype=np.uint8).reshape(2, 3) * 50, np.ones((16, 16), np.uint8))
    transposed = upright.T
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [transposed, transposed[::-1], transposed[::-1, ::-1], transposed[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path("photo").write_bytes(encode_image(Image.fromarray(stored[orientation - 1]), format, exif=exif, lossless=True))
    for source in (Path("photo"), Path("photo").read_bytes(), Image.open("photo")):
        assert_color(source, upright[..., None], tolerance=2)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_invalid_exif_is_ignored(exif, format):
    assert_color(encode_image(Image.new("RGB", (6, 4), (90, 90, 90)), format, exif=exif), 90, tolerance=2)


@pytest.mark.parametrize(
    ("values", "format"),
    [(np.uint16(4096), "PNG"), (np.uint16(4096), "TIFF"), (np.uint16(4096), "PPM"), (np.float32(1 / 16), "TIFF")],
)
def test_high_bit_depth_grayscale_is_rescaled(values, format):
    assert_color(encode_image(Image.fromarray(np.full((4, 4), values)), format), 16)


def test_floats_of_unknown_range_are_rejected():
    with pytest.raises(ImageDecodeError, match="8 or 16 bits"):
        decode_image(encode_image(Image.new("F", (4, 4), 300.0), "TIFF"))


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA"])
def test_single_pixel_image_decodes_in_every_mode(mode):
    decoded = decode_pixels(encode_image(Image.new("RGB", (1, 1), "white").convert(mode), "PNG"))
    assert decoded.tolist() == [[[255, 255, 255]]]


@pytest.mark.parametrize(
    ("image", "options", "color"),
    [
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), {}, 255),
        (Image.new("RGBA", (2, 2), (0, 0, 255, 128)), {}, (127, 127, 255)),
        (Image.new("LA", (2, 2), (10, 0)), {}, 255),
        (Image.new("P", (2, 2), 0), {"transparency": 0}, 255),
        (Image.new("RGB", (2, 2), (5, 6, 7)), {"transparency": (5, 6, 7)}, 255),
        (Image.new("I;16", (2, 2), 4096), {"transparency": 4096}, 255),
    ],
)
def test_transparency_is_composited_over_white(image, options, color):
    assert_color(encode_image(image, "PNG", **options), color)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncated_files_are_unreadable(format, fraction):
    content = write_image("content", size=(200, 200), format=format).read_bytes()
    with pytest.raises(ImageDecodeError):
        decode_image(content[: int(len(content) * fraction)])


def test_truncated_jpeg_padded_with_zeros_is_unreadable():
    content = write_image("content.jpg", size=(200, 200)).read_bytes()
    with pytest.raises(ImageDecodeError):
        decode_image(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_predict_accepts_48_megapixel_image(cli, trained):
    Image.new("RGB", (8000, 6000), (220, 30, 30)).save("phone.jpg")
    assert cli("predict", trained, "phone.jpg", "--json").json["label"] == "red"


def test_predict_accepts_extreme_aspect_ratio(cli, trained):
    Image.new("RGB", (1, 2_000_000), (220, 30, 30)).save("strip.png")
    assert cli("predict", trained, "strip.png", "--json").json["label"] == "red"


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_pixel_limit_is_checked_from_the_header(cli, trained, side):
    file = bytearray(encode_image(Image.new("L", (1, 1)), "PNG"))
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    Path("huge.png").write_bytes(file)
    assert "over the limit of 175,000,000 pixels" in cli.run("predict", trained, "huge.png").err


@needs_shared_data
def test_pngsuite_matches_an_independent_decoder():
    paths, mismatched_names = sorted((FORMATS_DIRECTORY / "png").glob("*.png")), []
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # The significant-bits chunk is advisory, and viewers ignore it.
        width, height, rows, info = reader.asRGBA()
        rgba = np.array([list(row) for row in rows]).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        expected = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        if np.abs(decode_pixels(path) - expected).max() > 2:
            mismatched_names.append(path.name)
    assert (len(paths), mismatched_names) == (161, [])


@needs_shared_data
def test_real_exif_orientations_decode_alike():
    first, *others = map(decode_pixels, sorted((FORMATS_DIRECTORY / "exif").glob("*.jpg")))
    assert len(others) == 3
    assert all(np.abs(other - first).mean() < 5 for other in others)


@needs_shared_data
def test_jpegsuite_encodings_decode_alike():
    grayscale, color = (
        decode_pixels(FORMATS_DIRECTORY / f"jpeg/baseline/32x32x8_{kind}.jpg") for kind in ("grayscale", "rgb")
    )
    # A face on white: yellow with a red nose, or in outline.
    assert np.abs(color[[0, 16, 16], [0, 8, 16]] - [(255, 255, 255), (255, 255, 0), (255, 0, 0)]).max() < 3
    assert np.abs(grayscale[[0, 16, 16], [0, 8, 16], 0] - [255, 255, 0]).max() < 3
    uniform_levels = {"black": 0, "white": 255, "gray": 127.5, "zero_coefficients": 128}
    for path in (FORMATS_DIRECTORY / "jpeg").glob("*/*.jpg"):
        size, _, kind = path.stem.partition("_")
        width, height, bits = map(int, size.split("x"))
        if bits == 12 or kind == "dnl":
            with pytest.raises(ImageDecodeError):
                decode_image(path)
            continue
        decoded = decode_pixels(path)
        assert decoded.shape == (height, width, 3)
        if width == 32:
            expected = color if kind.startswith(("rgb", "ycbcr", "cmyk")) else grayscale
            assert np.abs(decoded - expected).mean() < (20 if "2x2" in kind or "quant" in kind else 2), path
        elif (level := uniform_levels.get(kind.removeprefix("grayscale_"))) is not None:
            assert_color(path, level, tolerance=1)
