"""Assigns parameters to optimizers, and restores the optimizers' state."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from zoo.blocks import CCL, ChannelwiseConv
from zoo.config import OptimConfig
from zoo.device import DeviceContext
from zoo.training.optim.learning_rate import apply_optimizer_defaults
from zoo.training.optim.muon import Muon

_ADAMW_TO_MUON_RATE_RATIO = 0.3


def create_optimizers(
    model: nn.Module, config: OptimConfig, learning_rate: float, device_context: DeviceContext
) -> list[Optimizer]:
    """Each optimizer's `defaults["lr"]` is its peak learning rate."""
    weight_decay = apply_optimizer_defaults(config).weight_decay or 0.0
    optimizers: list[Optimizer] = []
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if config.name == "muon":
        # Muon suits weights that mix channels. AdamW updates depthwise kernels, norms and the head.
        conv_weights = (layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d))
        muon_weights = dict.fromkeys(weight for weight in conv_weights if weight.shape[1] > 1 and weight.requires_grad)
        dtype = torch.bfloat16 if device_context.precision == "bf16" else torch.float32
        if muon_weights:
            optimizers.append(Muon(list(muon_weights), learning_rate, config.momentum, weight_decay, dtype))
        parameters = [parameter for parameter in parameters if parameter not in muon_weights]
        learning_rate *= _ADAMW_TO_MUON_RATE_RATIO

    exempt = {parameter for parameter in parameters if parameter.dim() <= 1}
    if not config.decay_depthwise:
        exempt.update(*(layer.parameters() for layer in model.modules() if _is_depthwise_or_channelwise(layer)))
    groups = [
        {"params": [parameter for parameter in parameters if parameter not in exempt], "weight_decay": weight_decay},
        {"params": [parameter for parameter in parameters if parameter in exempt], "weight_decay": 0.0},
    ]
    if config.name == "sgd":
        sgd = torch.optim.SGD(groups, learning_rate, momentum=config.momentum, nesterov=config.nesterov, fused=True)
        # The fused step leaves new buffers uninitialized if the loss scaler skips it, which is common at the start.
        for parameter in parameters if config.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return [sgd]
    is_cuda = device_context.device.type == "cuda"
    adamw = torch.optim.AdamW(groups, learning_rate, betas=(config.momentum, 0.999), fused=True, capturable=is_cuda)
    return [*optimizers, adamw]


def _is_depthwise_or_channelwise(layer: nn.Module) -> bool:
    return isinstance(layer, ChannelwiseConv | CCL) or (isinstance(layer, nn.Conv2d) and layer.weight.shape[1] == 1)


def load_optimizer_state(optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
    """Load the per-parameter buffers. The group options are kept, because they depend on the device."""
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state_dict["state"]})
    # A fused step pairs elements by memory offset, and this device may use another memory format.
    for parameter, buffers in optimizer.state.items():
        names = [name for name, buffer in buffers.items() if buffer.shape == parameter.shape]
        buffers.update({name: torch.empty_like(parameter).copy_(buffers[name]) for name in names})
