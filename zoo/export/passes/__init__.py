"""Rewrites a network as an inference graph, which every export format shares.

BatchNorm is folded, shuffles move into the weights, and channel counts are padded to the SIMD width.
The result contains only 2-D convolutions, pooling, additions, concatenations and reshapes of rank 4 at most.
"""

import torch
from torch import Tensor, nn

from zoo.blocks import CCL, ConvBlock, LinearHead, ShuffleUnitV1, ShuffleUnitV2
from zoo.export.passes import channelnet, shufflenet_v1, shufflenet_v2
from zoo.export.passes.layers import ChannelMap, FoldedConv, RewrittenLayer, build_conv2d, pad_channels, select_channels
from zoo.models import Network
from zoo.preprocess import Preprocess

__all__ = ["rewrite_for_export"]


@torch.no_grad()
def rewrite_for_export(model: Network, preprocess: Preprocess, for_int8: bool = False) -> nn.Module:
    """A float32 CPU module with `model`'s logits, for (N, 3, S, S) RGB pixels from 0 to 255 at its image size."""
    first, *rest_of_stem = model.stem.children()
    assert isinstance(first, ConvBlock)
    layers, channel_map = _rewrite_first_conv(first, preprocess, for_int8)
    for stage in (rest_of_stem, *(list(stage.children()) for stage in model.stages)):
        if stage:
            layer, channel_map = _rewrite_stage(stage, channel_map)
            layers.append(layer)
    if isinstance(model.head, CCL):
        feature_size = layers(torch.zeros(1, 3, preprocess.image_size, preprocess.image_size)).shape[-1]
        layers.append(channelnet.rewrite_ccl_head(model.head, feature_size))
    else:
        assert isinstance(model.head, LinearHead)
        linear = model.head.linear
        classifier_conv = build_conv2d(select_channels(linear.weight, channel_map, dim=1)[..., None, None], linear.bias)
        layers.extend(nn.Sequential(_GlobalMean(), classifier_conv))
    return layers.append(nn.Flatten()).eval().requires_grad_(False)


class _SubtractMean(nn.Module):
    mean: Tensor

    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels - self.mean


class _GlobalMean(nn.Module):
    """AdaptiveAvgPool2d would export a channels-last result as a gather."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((-1, -2), keepdim=True)


def _rewrite_first_conv(block: ConvBlock, preprocess: Preprocess, for_int8: bool) -> tuple[nn.Sequential, ChannelMap]:
    """`std` folds into the first convolution. `mean` cannot, because zero padding is applied after its subtraction."""
    mean, std = (255 * torch.tensor(values).view(1, 3, 1, 1) for values in (preprocess.mean, preprocess.std))
    folded_conv = FoldedConv.from_module(block)
    channel_map = pad_channels(range(len(folded_conv.weight)))
    layers, weight = nn.Sequential(_SubtractMean(mean)), select_channels(folded_conv.weight / std, channel_map)
    if for_int8:  # The fast int8 kernels read four channels at a time.
        layers.append(pad_to_four_channels := nn.ZeroPad3d((0, 0, 0, 0, 0, 1)))
        weight = pad_to_four_channels(weight)
    return layers.append(
        folded_conv.append_activation(
            build_conv2d(weight, select_channels(folded_conv.bias, channel_map), folded_conv.stride, padding=1)
        )
    ), channel_map


def _rewrite_stage(layers: list[nn.Module], channel_map: ChannelMap) -> RewrittenLayer:
    if isinstance(layers[0], nn.MaxPool2d):
        return nn.MaxPool2d(3, stride=2, padding=1), channel_map
    if isinstance(layers[0], ShuffleUnitV1):
        return shufflenet_v1.rewrite_stage(layers, channel_map)
    if isinstance(layers[0], ShuffleUnitV2):
        return shufflenet_v2.rewrite_stage(layers, channel_map)
    return channelnet.rewrite_stage(layers, channel_map)
