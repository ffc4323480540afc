"""A network's parameter, MAC and activation counts."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from zoo.blocks import CCL, ChannelwiseConv


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_macs(model: nn.Module, image_size: int = 224) -> int:
    """Multiply-adds for one image in convolutions and linear layers, by their definitions."""

    def count_layer_macs(layer: nn.Module, output: Tensor) -> int:
        if isinstance(layer, CCL):
            return output.numel() * layer.weight.numel()
        is_linear = isinstance(layer, nn.Conv2d | nn.Linear | ChannelwiseConv)
        return output.numel() * layer.get_parameter("weight")[0].numel() if is_linear else 0

    return _sum_over_layers(model, image_size, count_layer_macs)


def count_activations(model: nn.Module, image_size: int) -> int:
    """The number of values that the layers output for one image."""
    return _sum_over_layers(model, image_size, lambda _, output: output.numel())


def _sum_over_layers(model: nn.Module, image_size: int, count: Callable[[nn.Module, Tensor], int]) -> int:
    counts = []

    def record_count(layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            counts.append(count(layer, output))

    probe = copy.deepcopy(model).cpu().eval()
    for layer in probe.modules():
        if next(layer.children(), None) is None:
            layer.register_forward_hook(record_count)
    with torch.inference_mode():
        probe(torch.zeros(1, 3, image_size, image_size))
    return sum(counts)
