"""Renders tensors as images: thumbnails, grids and intensity maps."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

_CAPTION_HEIGHT = 16
_GAP = 4
_MIN_TILE_SIZE = 96
_MIN_HEAT_MAP_SIZE = 256


def to_pil_image(image: Tensor) -> Image.Image:
    return Image.fromarray(image.permute(1, 2, 0).numpy())


def read_png_title(path: Path) -> str | None:
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Title")


def encode_thumbnail_uri(image: Tensor, size: int) -> str:
    # Image.thumbnail rounds the short side of a very elongated image to zero.
    scale = min(1, size / max(image.shape[1:]))
    height, width = (max(1, round(scale * side)) for side in image.shape[1:])
    thumbnail, file = to_pil_image(image).resize((width, height), reducing_gap=2), io.BytesIO()
    thumbnail.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def render_image_grid(images: Tensor, captions: Sequence[str], column_count: int = 8) -> Image.Image:
    """Lay out a uint8 batch in a grid. Small images are upscaled by an integer factor."""
    tile_size = images.shape[-1] * math.ceil(_MIN_TILE_SIZE / images.shape[-1])
    column_count = min(column_count, len(images))
    cell_width, cell_height = tile_size + _GAP, tile_size + _CAPTION_HEIGHT + _GAP
    grid = Image.new("RGB", (column_count * cell_width, math.ceil(len(images) / column_count) * cell_height), "white")
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        cell = Image.new("RGB", (tile_size, tile_size + _CAPTION_HEIGHT), "white")
        cell.paste(to_pil_image(image).resize((tile_size, tile_size), Image.Resampling.NEAREST))
        ImageDraw.Draw(cell).text((1, tile_size + 1), caption, fill="black", font_size=11)
        grid.paste(cell, (index % column_count * cell_width, index // column_count * cell_height))
    return grid


def render_heat_map(image: Tensor, activation_map: Tensor) -> Image.Image:
    """`image` next to a grayscale copy that is overlaid with the (h, w) `activation_map`, from red to yellow."""
    size = max(_MIN_HEAT_MAP_SIZE, image.shape[-1])
    resized = F.interpolate(image[None].float(), size, mode="bilinear")[0]
    intensity = F.interpolate(activation_map[None, None], size, mode="bicubic")[0].clamp(0, 1)
    color = 255 * torch.cat((torch.ones_like(intensity), (2 * intensity - 1).clamp_min(0), torch.zeros_like(intensity)))
    overlay = torch.lerp(0.7 * resized.mean(0, keepdim=True).expand_as(resized), color, 0.65 * intensity)
    return to_pil_image(torch.cat((resized, overlay), dim=2).round().to(torch.uint8))
