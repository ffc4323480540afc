"""Channel-wise convolutions as products with banded matrices, which replace the slow `Conv3d` on any device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo.blocks import CCL, ChannelwiseConv
from zoo.blocks.shuffle import count_group_channels
from zoo.kernels.layout import flatten_pixels

_TILE_CHANNELS = 32


def build_banded_matrix(kernels: Tensor, rows: int, columns: int, stride: int = 1, offset: int = 0) -> Tensor:
    """(..., f) kernels as (..., rows, columns) matrices. Row r holds the kernel from column offset + r·stride."""
    before = offset + (rows - 1) * stride
    padded = F.pad(kernels, (before, columns - offset - kernels.shape[-1]))
    return padded.unfold(-1, columns, stride).flip(-2)


def build_tiled_kernel(conv: ChannelwiseConv, tile: int) -> Tensor:
    """The weight of `conv` as a Conv2d along a row of tiles, each of `tile` channels.

    The layer is a banded matrix, so an output tile depends only on the tiles near it, by the same weights.
    """
    padding = conv.kernel_size - conv.groups
    radius = math.ceil(math.ceil(padding / 2) / tile)
    taps = 2 * radius + 1
    band = build_banded_matrix(conv.weight, tile // conv.groups, taps * tile, conv.groups, radius * tile - padding // 2)
    return band.reshape(tile, 1, taps, tile).permute(0, 3, 1, 2)


def convolve_tiled(conv: ChannelwiseConv, x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    group_channels = count_group_channels(channels, conv.groups)
    tile = math.lcm(_TILE_CHANNELS, conv.groups)
    weight = build_tiled_kernel(conv, tile)
    rows = flatten_pixels(x)
    if channels % tile:
        rows = F.pad(rows, (0, -channels % tile))
    tiles = rows.reshape(batch, height * width, -1, tile).permute(0, 3, 1, 2)
    y = F.conv2d(tiles, weight, padding=(0, weight.shape[-1] // 2)).permute(0, 2, 3, 1)

    blocks = y.unflatten(3, (conv.groups, -1)).transpose(2, 3).flatten(3)
    if channels % tile:
        blocks = blocks[..., :group_channels].contiguous()
    return blocks.reshape(batch, height, width, channels).permute(0, 3, 1, 2)


def compute_ccl_logits(head: CCL, x: Tensor) -> Tensor:
    kernel = resize_ccl_kernel(head, x.shape[2], x.shape[3]).flatten(1)
    pixels = x.flatten(2).mT

    # Either form costs the full product times the smaller of the class count and the kernel length.
    if head.num_classes <= len(kernel):
        dense = build_banded_matrix(kernel.T, head.num_classes, head.channels).transpose(0, 1)
        return pixels.flatten(1) @ dense.flatten(1).T
    products = (kernel @ pixels).flatten(1)
    # Logit c is the sum over k of products[k, c + k]. Rows one element longer align those terms.
    skewed = F.pad(products, (0, len(kernel))).unflatten(1, (len(kernel), -1))
    return skewed[..., : head.num_classes].sum(1)


def resize_ccl_kernel(head: CCL, height: int, width: int) -> Tensor:
    """Pooling is linear, so its transpose is applied to the kernel instead of pooling the feature map."""
    if height == width == head.size:
        return head.weight
    return _build_pooling_matrix(head, height).T @ head.weight @ _build_pooling_matrix(head, width)


def _build_pooling_matrix(head: CCL, length: int) -> Tensor:
    """Adaptive average pooling of one axis, as a (size, length) matrix."""
    cells = torch.arange(head.size, device=head.weight.device)[:, None]
    pixels = torch.arange(length, device=head.weight.device)
    overlaps = ((pixels + 1) * head.size > cells * length) & (pixels * head.size < (cells + 1) * length)
    weights = overlaps.to(head.weight.dtype)
    return weights / weights.sum(1, keepdim=True)
