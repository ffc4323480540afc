"""ChannelNet and MobileNet. A channel-wise convolution becomes a 2-D convolution over tiles of channels."""

import math

import torch
from torch import Tensor, nn

from zoo.blocks import CCL, GM, ChannelwiseConv, DWSCWConv
from zoo.export.passes.layers import (
    VECTOR_WIDTH,
    ChannelMap,
    FoldedConv,
    Residual,
    RewrittenLayer,
    build_conv2d,
    convert_norm_to_affine,
)
from zoo.kernels.channelwise import build_tiled_kernel, resize_ccl_kernel


class _TiledChannelwiseConv(nn.Module):
    """Views the input as one row per pixel and one column per tile, which needs no copy in channels-last memory."""

    def __init__(self, layer: nn.Module, channels: int) -> None:
        super().__init__()
        assert isinstance(layer, ChannelwiseConv)
        self.tile = math.gcd(channels, VECTOR_WIDTH * layer.groups)
        kernels = build_tiled_kernel(layer, self.tile).chunk(layer.groups)
        self.convs = nn.ModuleList(build_conv2d(kernel, None, padding=(0, kernel.shape[-1] // 2)) for kernel in kernels)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        tiles = x.permute(0, 2, 3, 1).reshape(-1, height * width, channels // self.tile, self.tile).permute(0, 3, 1, 2)
        shape = -1, height, width, channels // len(self.convs)
        blocks = [conv(tiles).permute(0, 2, 3, 1).reshape(shape).permute(0, 3, 1, 2) for conv in self.convs]
        return torch.cat(blocks, 1) if len(blocks) > 1 else blocks[0]


class _PixelsAsChannels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        return x.reshape(-1, channels, 1, height * width).permute(0, 3, 2, 1)


def rewrite_stage(layers: list[nn.Module], channel_map: ChannelMap) -> RewrittenLayer:
    rewritten = nn.Sequential()
    for layer in layers:
        if isinstance(layer, GM):
            first, second, *channelwise_convs = layer.branch
            branch = _rewrite_separable_conv(first, channel_map)[0], _rewrite_separable_conv(second, channel_map)[0]
            rewritten.append(
                Residual(
                    *branch,
                    *(
                        _TiledChannelwiseConv(channelwise_conv, len(channel_map))
                        for channelwise_conv in channelwise_convs
                    ),
                )
            )
        elif isinstance(layer, DWSCWConv):
            rewritten.append(_rewrite_dwscw_conv(layer, channel_map))
        else:
            separable, channel_map = _rewrite_separable_conv(layer, channel_map)
            rewritten.append(separable)
    return rewritten, channel_map


def rewrite_ccl_head(head: CCL, feature_size: int) -> nn.Module:
    return nn.Sequential(
        _PixelsAsChannels(),
        build_conv2d(resize_ccl_kernel(head, feature_size, feature_size).flatten(1).T[None, :, None], None),
    )


def _rewrite_separable_conv(layer: nn.Module, inputs: ChannelMap) -> RewrittenLayer:
    """The output channels are neither permuted nor padded, as a channel-wise convolution requires."""
    depthwise, pointwise = map(FoldedConv.from_module, layer.children())
    outputs = list(range(len(pointwise.weight)))
    return nn.Sequential(
        depthwise.build_depthwise(inputs), pointwise.build_pointwise(inputs, outputs, pointwise.groups)
    ), outputs


def _rewrite_dwscw_conv(layer: DWSCWConv, channel_map: ChannelMap) -> nn.Module:
    # BatchNorm cannot fold into a kernel that all channels share.
    scale, shift = convert_norm_to_affine(layer.channelwise.norm)
    norm = FoldedConv(scale.view(-1, 1, 1, 1), shift, activation=layer.channelwise.activation).build_depthwise(
        channel_map
    )
    channelwise_conv = _TiledChannelwiseConv(layer.channelwise.conv, len(channel_map))
    return nn.Sequential(FoldedConv.from_module(layer.depthwise).build_depthwise(channel_map), channelwise_conv, norm)
