"""Decodes image files. Training, evaluation, prediction, the cache and the pack all use `decode_image`."""

import contextlib
import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError
from torch import Tensor

from zoo.data.color import convert_to_srgb, create_srgb_transform
from zoo.data.sample_depth import compute_percentile_peak, convert_to_uint8, get_declared_max_value, load_deep_samples
from zoo.errors import ZooError
from zoo.limits import MAX_PIXELS

ImageSource = Path | bytes | Image.Image

BACKGROUND_COLOR = (255, 255, 255)

_SUFFIXES_BY_FORMAT = {
    "JPEG": "jpg jpeg jpe jif jfif jfi pjpeg pjp mpo",
    "PNG": "png apng",
    "WEBP": "webp",
    "BMP": "bmp dib",
    "DIB": "",
    "TIFF": "tif tiff",
    "GIF": "gif",
    "PPM": "ppm pgm pbm pnm",
}
_FORMATS = list(_SUFFIXES_BY_FORMAT)
IMAGE_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
UNSUPPORTED_SUFFIXES = frozenset(
    "heic heif hif avif jxl jp2 j2k jpf jpx jxr svg ico psd tga pcx exr hdr qoi dcm dicom "  # noqa: SIM905
    "dng raw cr2 cr3 nef nrw arw orf raf rw2 pef srw".split()
)
KNOWN_IMAGE_SUFFIXES = IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_WHOLE_PROFILE_PREFIX = b"ICC_PROFILE\0\1\1"  # Segment 1 of 1.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageDecodeError(ZooError):
    """The message contains only the reason. The caller adds the image's name."""


def get_suffix(name: str) -> str:
    """In lower case, without the dot."""
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot else ""


def has_image_header(path: Path) -> bool:
    """Identify an image by its content, for a file without a usable suffix."""
    with contextlib.suppress(Exception), Image.open(path, formats=_FORMATS):
        return True
    return False


def read_peak_value(source: ImageSource) -> int:
    """The percentile peak, at least 1, of a 16-bit image that declares no depth, and 0 for any other source."""
    with contextlib.suppress(Exception):  # It is reported as unreadable when it is decoded.
        if isinstance(source, Image.Image):
            return _read_peak_value(source, None)
        with _open_source(source) as file, Image.open(file, formats=("PNG", "TIFF")) as image:
            return _read_peak_value(image, file) if image.width * image.height <= MAX_PIXELS else 0
    return 0


def decode_image(source: ImageSource, min_side: int = 0, bit_depth: int | None = None) -> Tensor:
    """Return sRGB pixels as uint8 (3, H, W), with EXIF orientation applied. The format is detected from the content.

    A JPEG whose short side is at least twice `min_side` is decoded at a reduced scale, which is faster.
    `bit_depth` is the depth of a 16-bit image that declares none.
    """
    try:
        if isinstance(source, Image.Image):
            return _apply_exif_orientation(_load_rgb_pixels(source, None, bit_depth), source)
        with _open_source(source) as file:
            return _decode_file(file, min_side, bit_depth)
    except UnidentifiedImageError:
        raise ImageDecodeError("empty, corrupt or not in a supported image format") from None
    except Image.DecompressionBombError:
        raise ImageDecodeError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise many types for a corrupt file.
        raise ImageDecodeError(getattr(error, "strerror", None) or str(error)) from error


def _open_source(source: Path | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _read_peak_value(image: Image.Image, file: BinaryIO | None) -> int:
    values = load_deep_samples(image, file)
    if values is None or not values.any() or get_declared_max_value(image, file, values.max()):
        return 0
    return max(1, compute_percentile_peak(values))


def _decode_file(file: BinaryIO, min_side: int, bit_depth: int | None) -> Tensor:
    pixels = None
    if file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE:
        file.seek(0)
        jpeg = file.read()
        pixels = _decode_jpeg_fast(jpeg, min_side)
        if pixels is not None and not _may_need_conversion(jpeg):
            return torch.from_numpy(pixels.transpose(2, 0, 1))
    with Image.open(file, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if pixels is None:
            pixels = _load_rgb_pixels(image, file, bit_depth)
        elif (profile := image.info.get("icc_profile")) and create_srgb_transform(profile):
            pixels = np.array(convert_to_srgb(Image.fromarray(pixels).convert(image.mode), profile))
        return _apply_exif_orientation(pixels, image)


def _may_need_conversion(jpeg: bytes) -> bool:
    """Whether the header has EXIF, XMP or a profile other than sRGB. Pillow's parser is 1/6 of a small decode."""
    position = 2
    while (marker := jpeg[position : position + 2]) != b"\xff\xda":
        if marker == b"\xff\xe1" or not b"\xff\xc0" <= marker <= b"\xff\xfe":
            return True
        start, position = position + 4, position + 2 + int.from_bytes(jpeg[position + 2 : position + 4])
        if marker == b"\xff\xe2" and (
            not jpeg.startswith(_WHOLE_PROFILE_PREFIX, start)
            or create_srgb_transform(jpeg[start + len(_WHOLE_PROFILE_PREFIX) : position])
        ):
            return True
    return False


def _decode_jpeg_fast(jpeg: bytes, min_side: int) -> NDArray[np.uint8] | None:
    """Same output as Pillow, without its two copies. Returns None to fall back to Pillow for an unusual file."""
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(jpeg)
        if colorspace not in ("YCbCr", "RGB", "Gray") or height * width > MAX_PIXELS:
            return None
        # Only the scales 1/2, 1/4 and 1/8 have fast inverse DCTs.
        divisor = next((n for n in (8, 4, 2) if min_side and min(height, width) >= n * min_side), 1)
        height, width = (-(-side // divisor) if divisor > 1 else 0 for side in (height, width))
        return simplejpeg.decode_jpeg(jpeg, min_height=height, min_width=width)
    except KeyError:  # A chroma subsampling mode that simplejpeg does not support.
        return None
    except ValueError as error:
        if "premature end" in str(error).lower():
            raise  # Pillow would accept a truncated file that is padded with zeros.
        return None


def _load_rgb_pixels(image: Image.Image, file: BinaryIO | None, bit_depth: int | None) -> NDArray[np.uint8]:
    converted = convert_to_uint8(image, file, bit_depth)
    image.load()
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and _is_cmyk_inverted(image):
        converted = ImageChops.invert(converted)
    if not converted.has_transparency_data:
        return np.array(convert_to_srgb(converted, profile))
    converted = converted.convert("LA" if converted.mode in ("L", "LA") else "RGBA")
    background = Image.new("RGB", image.size, BACKGROUND_COLOR)
    background.paste(convert_to_srgb(converted, profile), mask=converted.getchannel("A"))
    return np.array(background)


def _apply_exif_orientation(pixels: NDArray[np.uint8], image: Image.Image) -> Tensor:
    """Call after decoding: Pillow applies a TIFF's orientation while loading, and then removes the tag."""
    transpose = None
    with contextlib.suppress(Exception):  # Invalid EXIF data does not invalidate the pixels.
        transpose = _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if transpose is not None:
        pixels = np.array(Image.fromarray(pixels).transpose(transpose))
    return torch.from_numpy(pixels.transpose(2, 0, 1))


def _is_cmyk_inverted(image: Image.Image) -> bool:
    """Pillow assumes that every CMYK JPEG is stored inverted, as by Photoshop and libjpeg (marker version 100).

    Other encoders differ, and no header field records the convention. With the wrong one, white decodes as 100%
    coverage in all four channels, which real images do not use.
    """
    if image.format != "JPEG" or image.info.get("adobe") == 100:
        return False
    coverage = np.asarray(image).mean(2, dtype=np.float32) / 255
    return bool((coverage > 0.9).mean() > (coverage < 0.1).mean() + 0.05)
