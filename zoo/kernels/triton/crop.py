"""Antialiased resizing of a batch of crops from uint8 images of any sizes, as `F.interpolate` computes it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from zoo.kernels.triton.primitives import define_kernel

_BLOCK = 256


def resize_crops(pixels: Tensor, table: Tensor, size: int, interpolation: str) -> Tensor:
    """Return a channels-last uint8 (N, 3, size, size) batch. `pixels` is a concatenation of (H, W, 3) images.

    A row of the int64 `table` has the offset of the crop's first byte, the bytes per image row, the crop's height and
    width, whether to flip, and the top, left, height and width of its box in the output, which is otherwise black.
    """
    images = pixels.new_empty(len(table), size, size, 3)
    with torch.cuda.device_of(pixels):
        _resize_kernel[len(table), triton.cdiv(size * size, _BLOCK)](
            pixels, table, images, size, interpolation == "bicubic", _BLOCK
        )
    return images.permute(0, 3, 1, 2)


@triton.jit
def _locate_filter(index: tl.tensor, length: tl.tensor, out_length: tl.tensor, RADIUS: tl.constexpr) -> tl.tuple:
    """The filter's center, scale, first input index and tap count, for output `index` along one axis."""
    center, scale = (index + 0.5) * (length / out_length), tl.maximum(length / out_length, 1.0)
    first = tl.maximum(center - RADIUS * scale + 0.5, 0.0).to(tl.int32)
    return center, scale, first, tl.cdiv(2 * RADIUS * tl.maximum(length, out_length), out_length)


@triton.jit
def _compute_weight(
    index: tl.tensor, length: tl.tensor, center: tl.tensor, scale: tl.tensor, BICUBIC: tl.constexpr
) -> tl.tensor:
    distance = tl.abs(index + 0.5 - center) * (1 / scale)
    if BICUBIC:  # Keys' kernel with a = -0.5.
        outer = tl.where(distance < 2, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2, 0.0)
        weight = tl.where(distance < 1, (1.5 * distance - 2.5) * distance * distance + 1, outer)
    else:
        weight = tl.maximum(1 - distance, 0.0)
    return tl.where(index < length, weight, 0.0)


@triton.jit
def _load_field(row_ptr: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return tl.load(row_ptr + INDEX).to(tl.int32)


@triton.jit
def _clamp_pixel(value: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0.0), 255.0)


@define_kernel("size")
def _resize_kernel(
    pixels_ptr: tl.tensor,
    table_ptr: tl.tensor,
    images_ptr: tl.tensor,
    size: tl.tensor,
    BICUBIC: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    table_ptr += tl.program_id(0) * 9
    pixels_ptr += tl.load(table_ptr)
    row_stride, height, width = _load_field(table_ptr, 1), _load_field(table_ptr, 2), _load_field(table_ptr, 3)
    flip, box_top, box_left = _load_field(table_ptr, 4), _load_field(table_ptr, 5), _load_field(table_ptr, 6)
    box_height, box_width = _load_field(table_ptr, 7), _load_field(table_ptr, 8)

    positions = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row, column = positions // size - box_top, positions % size
    column += flip * (size - 1 - 2 * column) - box_left
    is_inside = (row >= 0) & (row < box_height) & (column >= 0) & (column < box_width)
    center_y, scale_y, first_y, tap_rows = _locate_filter(row, height, box_height, 1 + BICUBIC)
    center_x, scale_x, first_x, tap_columns = _locate_filter(column, width, box_width, 1 + BICUBIC)

    zero = tl.zeros((BLOCK,), tl.float32)
    red, green, blue, total = zero, zero, zero, zero
    for i in range(tap_rows):
        weight_y = tl.where(is_inside, _compute_weight(first_y + i, height, center_y, scale_y, BICUBIC), 0.0)
        row_red, row_green, row_blue, row_total = zero, zero, zero, zero
        for j in range(tap_columns):
            weight_x = _compute_weight(first_x + j, width, center_x, scale_x, BICUBIC)
            pointer = pixels_ptr + ((first_y + i) * row_stride + (first_x + j) * 3)
            mask = (weight_y != 0) & (weight_x != 0)
            row_red += weight_x * tl.load(pointer, mask, 0).to(tl.float32)
            row_green += weight_x * tl.load(pointer + 1, mask, 0).to(tl.float32)
            row_blue += weight_x * tl.load(pointer + 2, mask, 0).to(tl.float32)
            row_total += weight_x
        # torch's uint8 resize clamps between its horizontal and vertical passes.
        normalizer = 1 / tl.maximum(row_total, 1e-6)
        red += weight_y * _clamp_pixel(row_red * normalizer)
        green += weight_y * _clamp_pixel(row_green * normalizer)
        blue += weight_y * _clamp_pixel(row_blue * normalizer)
        total += weight_y

    images_ptr += tl.program_id(0).to(tl.int64) * size * size * 3
    colors, normalizer = (red, green, blue), 1 / tl.maximum(total, 1e-6)
    for channel in tl.static_range(3):
        value = (_clamp_pixel(colors[channel] * normalizer) + 0.5).to(tl.uint8)
        tl.store(images_ptr + positions * 3 + channel, value, positions < size * size)
