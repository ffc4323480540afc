"""Converts an image with an ICC profile to sRGB, as a viewer displays it."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

_MODES_BY_COLOR_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# The many sRGB profiles in use differ from each other by up to this many levels.
_MAX_SRGB_DIFFERENCE = 3


def convert_to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Return an RGB image without alpha. `profile` is the file's ICC profile, if it is bytes."""
    transform = create_srgb_transform(profile) if isinstance(profile, bytes) else None
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if transform and transform.input_mode == mode:
        return transform.apply(image.convert(mode))
    return image if image.mode == "RGB" else image.convert("RGB")


@functools.lru_cache(maxsize=16)
def create_srgb_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return None for a profile that is sRGB already, or that is invalid, which viewers ignore too."""
    try:
        mode = _MODES_BY_COLOR_SPACE[profile[16:20]]
        # Without its one-pixel cache, threads can share a transform.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (KeyError, ImageCms.PyCMSError):
        return None
    probe = Image.fromarray((np.indices((6, 6, 6)).reshape(3, 1, -1).transpose(1, 2, 0) * 51).astype(np.uint8))
    probe = probe.convert(mode)
    difference = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if abs(difference).max() > _MAX_SRGB_DIFFERENCE else None
