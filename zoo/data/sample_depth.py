"""Scales images with more than 8 bits per sample, or with signed samples, to 8 bits."""

import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_TIFF_WHITE_IS_ZERO, _TIFF_SIGNED_INTEGER = 0, 2
_PNG_SIGNATURE_BYTES = 8
_PEAK_PERCENTILE = 99.9
# Pillow keeps only the high byte of a 16-bit color sample. With the opposite byte order, it keeps the low byte.
_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_COLOR_RAW_MODES = ("RGB;16", "RGBA;16", "RGBX;16")


def load_deep_samples(image: Image.Image, file: BinaryIO | None) -> NDArray[Any] | None:
    """Return the (H, W) or (H, W, 3) values of an image with more than 8 bits per sample, and otherwise None."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)
    if file is None or image.format not in ("PNG", "TIFF") or not _get_raw_mode(image).startswith(_COLOR_RAW_MODES):
        return None
    with Image.open(file, formats=[image.format]) as low_bytes:
        raw_mode = _get_raw_mode(low_bytes)
        swapped = raw_mode[:-1] + _OPPOSITE_BYTE_ORDERS[raw_mode[-1]]
        low_bytes.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in low_bytes.tile
        ]
        return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes))[..., :3]


def get_declared_max_value(image: Image.Image, file: BinaryIO | None, peak: float) -> float | None:
    """Return the value of white if the file states it. `peak` is the image's largest value."""
    if image.mode == "F":
        return 1
    if image.format == "PPM":  # Pillow has scaled the values by the header's maximum.
        return 65535
    if _get_tiff_tag(image, ExifTags.Base.BitsPerSample) == 12:
        return 4095
    candidates = [_get_tiff_tag(image, tag) for tag in (ExifTags.Base.MaxSampleValue, ExifTags.Base.SMaxSampleValue)]
    # Some writers store the image's own maximum or the container's, and neither is a depth.
    depths = [int(value).bit_length() for value in candidates if value in [2**bits - 1 for bits in range(8, 16)]]
    if depths and peak < 2 ** depths[0]:
        return float(2 ** depths[0] - 1)
    if file and image.format == "PNG" and 0 < (bits := _read_png_significant_bits(file)) < 16:
        return 2**bits - 1 if peak < 2**bits else 65535  # The standard requires scaled values, but cameras omit that.
    return None


def compute_percentile_peak(values: NDArray[Any]) -> int:
    """The largest value apart from outliers, such as a sensor's hot pixels."""
    return int(np.percentile(values, _PEAK_PERCENTILE, method="lower"))


def convert_to_uint8(image: Image.Image, file: BinaryIO | None, bit_depth: int | None) -> Image.Image:
    """`bit_depth` applies to a 16-bit image that declares none. Pillow's `convert` would clip the values at 255."""
    if (values := load_deep_samples(image, file)) is None:
        is_signed = image.mode == "L" and _get_tiff_tag(image, ExifTags.Base.SampleFormat) == _TIFF_SIGNED_INTEGER
        return image.point(lambda value: value ^ 128) if is_signed else image
    peak = values.max()
    declared_max_value = get_declared_max_value(image, file, peak)
    max_value = declared_max_value or 2 ** (bit_depth or 16) - 1
    if (image.mode == "I" and image.format == "TIFF") or not 0 <= values.min() <= peak <= (declared_max_value or 65535):
        raise ValueError("unknown pixel value range; save the image with 8 or 16 bits per channel, unsigned")
    if peak > max_value:
        if compute_percentile_peak(values) > max_value:
            raise ValueError(f"it has the value {peak}, above the {max_value} of data.bit_depth={bit_depth}")
        values = values.clip(max=int(max_value))
    if values.ndim == 3 and max_value == 65535:
        return image
    pixels = (values * np.float32(255 / max_value)).round().astype(np.uint8)
    if _get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        pixels = 255 - pixels  # Pillow inverts only images of up to 8 bits.
    converted = Image.fromarray(pixels)
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    elif values.ndim == 2 and "transparency" in image.info:
        converted.putalpha(Image.fromarray(values != image.info["transparency"]))
    return converted


def _get_raw_mode(image: Image.Image) -> str:
    """Empty once the image is loaded."""
    arguments = next((tile.args for tile in getattr(image, "tile", ())), "")
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _get_tiff_tag(image: Image.Image, tag: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(tag)
    return value[0] if isinstance(value, tuple) else value


def _read_png_significant_bits(file: BinaryIO) -> int:
    """The first value of the sBIT chunk, which Pillow discards, or 0."""
    position = _PNG_SIGNATURE_BYTES
    while True:
        file.seek(position)
        length, name, first_byte = struct.unpack(">I4sB", file.read(9))
        if name in (b"sBIT", b"IDAT"):
            return int(first_byte) if name == b"sBIT" else 0
        position += length + 12
