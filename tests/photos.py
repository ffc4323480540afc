"""Generated photos with random labels, and their altered copies."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

ALTERATIONS = {
    "resized": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "stretched": lambda image: image.resize((80, 80)),
    "recompressed": lambda image: image,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated": lambda image: image.rotate(5),
}


def create_photo(seed):
    """Noise at several scales, like a photo's spectrum."""
    rng = np.random.default_rng(seed)
    octaves = (Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (2, 4, 8, 16, 32))
    layers = [np.asarray(octave.resize((128, 96), Image.Resampling.BICUBIC)) for octave in octaves]
    return Image.fromarray(np.average(layers, 0, weights=(3, 3, 2, 2, 2)).astype(np.uint8))


def write_photos(directory, seeds, alteration=None, name_format="{}.jpg"):
    """The class is the seed's parity, which says nothing about the pixels."""
    for seed in seeds:
        path = Path(directory, "ab"[seed % 2], name_format.format(seed))
        path.parent.mkdir(parents=True, exist_ok=True)
        image = create_photo(seed)
        (ALTERATIONS[alteration](image) if alteration else image).save(path, quality=70 if alteration else 92)
    return Path(directory)


def get_seeds(samples):
    return {int(Path(samples.get_name(index)).stem.partition("_")[0]) for index in range(len(samples))}
