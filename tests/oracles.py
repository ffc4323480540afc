"""Independent definitions of the blocks. They read a block's parameters and never call its `forward`."""

import torch
from torch.nn import functional as F


def channel_shuffle(x, groups):
    channels = x.shape[1]
    return x[:, [index % groups * (channels // groups) + index // groups for index in range(channels)]]


def channelwise_conv(x, kernels):
    groups, length = kernels.shape
    padding = length - groups
    windows = F.pad(x.movedim(1, -1), (padding // 2, padding - padding // 2)).unfold(-1, length, groups)
    return torch.einsum("nhwck,gk->ngchw", windows, kernels).flatten(1, 2)


def classification_layer(x, kernel):
    windows = F.adaptive_avg_pool2d(x, kernel.shape[1]).unfold(1, len(kernel), 1)
    return torch.einsum("nchwk,khw->nc", windows, kernel)


def run_reference(module, x):
    """The output of `module`. BatchNorm layers update their running statistics."""
    match type(module).__name__:
        case "Network":
            return _run_each(x, module.stem, module.stages, module.head)
        case "Sequential":
            return _run_each(x, *module)
        case "DWSConv":
            return _run_each(x, module.depthwise, module.pointwise)
        case "DWSCWConv":
            return _run_each(x, module.depthwise, module.channelwise)
        case "ConvBlock":
            y = module.norm(run_reference(module.conv, x))
            return getattr(F, module.activation)(y) if module.activation else y
        case "DepthwiseConv":
            return F.conv2d(x, module.weight, None, module.stride, 1, groups=x.shape[1])
        case "MaxPool":
            return F.max_pool2d(x, 3, 2, 1)
        case "ChannelShuffle":
            return channel_shuffle(x, module.groups)
        case "ChannelwiseConv" | "GCWConv":
            return channelwise_conv(x, module.weight)
        case "GM" | "GCWM":
            return x + run_reference(module.branch, x)
        case "ShuffleUnitV1":
            branch = _run_each(x, module.reduce, module.shuffle, module.depthwise, module.expand)
            if module.stride == 1:
                return (x + branch).relu()
            parts = [F.avg_pool2d(x, 3, 2, 1), branch]
            return torch.cat(parts if module.shortcut_first else parts[::-1], 1).relu()
        case "ShuffleUnitV2":
            half = x.shape[1] // 2
            left, right = (x[:, :half], x[:, half:]) if module.shortcut is None else (_run_each(x, module.shortcut), x)
            return channel_shuffle(torch.cat((left, run_reference(module.branch, right)), 1), 2)
        case "LinearHead":
            return F.linear(x.mean((2, 3)), module.linear.weight, module.linear.bias)
        case "CCL":
            return classification_layer(x, module.weight)
    assert type(module).__module__.startswith("torch.nn"), f"{type(module).__name__} has no reference"
    return module(x)


def _run_each(x, *modules):
    for module in modules:
        x = run_reference(module, x)
    return x
