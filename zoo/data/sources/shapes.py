"""Generates the quick start's dataset. Color, size, position, angle and background are independent of the class."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

IMAGE_SIZE = 64
IMAGES_PER_CLASS = {"train": 600, "val": 100}
_SUPERSAMPLING_FACTOR = 3


def _create_polygon(point_count: int, radii: tuple[float, ...] = (1.0,)) -> list[complex]:
    return [radii[index % len(radii)] * 1j ** (4 * index / point_count) for index in range(point_count)]


OUTLINES = {
    "circle": _create_polygon(48, (0.85,)),
    "square": _create_polygon(4),
    "triangle": _create_polygon(3),
    "star": _create_polygon(10, (1.0, 0.42)),
    "cross": [point * 1j**arm for arm in range(4) for point in (0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j)],
}


def write_shapes(directory: Path) -> None:
    rng = np.random.default_rng(0)
    for split, image_count in IMAGES_PER_CLASS.items():
        for name, outline in OUTLINES.items():
            (directory / split / name).mkdir(parents=True)
            for index in range(image_count):
                draw_shape(outline, rng).save(directory / split / name / f"{index:04}.jpg", quality=92)


def draw_shape(outline: list[complex], rng: np.random.Generator) -> Image.Image:
    background_color = rng.uniform(0, 255, 3)
    noise = (background_color + rng.normal(0, 25, (5, 5, 3))).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(noise).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)
    color = rng.integers(0, 256, 3)
    while np.abs(color - background_color).sum() < 180:
        color = rng.integers(0, 256, 3)

    side = IMAGE_SIZE * _SUPERSAMPLING_FACTOR
    radius = rng.uniform(0.22, 0.4) * side
    center = complex(*rng.uniform(radius, side - radius, 2))
    scaled_rotation = radius * math.e ** (1j * rng.uniform(0, math.tau))
    vertices = [center + scaled_rotation * point for point in outline]
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).polygon([(vertex.real, vertex.imag) for vertex in vertices], fill=255)
    image.paste(tuple(color.tolist()), mask=mask.reduce(_SUPERSAMPLING_FACTOR))
    return image
