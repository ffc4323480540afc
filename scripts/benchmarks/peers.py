"""The networks that users would otherwise train: torchvision's, pytorchcv's, and plain torch.nn ones."""

import copy
from typing import Any

from torch import nn

import zoo
from zoo.blocks import CCL, ConvBlock, DepthwiseConv, LinearHead
from zoo.kernels.channelwise import resize_ccl_kernel
from zoo.weights import ModelMetadata


def create_peer_network(name: str, num_classes: int = 1000, **options: Any) -> nn.Module:
    width = options.get("width", 1.0)
    if name == "shufflenet_v2":
        import torchvision

        return torchvision.models.get_model(f"shufflenet_v2_x{width:.1f}".replace(".", "_"), num_classes=num_classes)
    if name == "shufflenet_v1":
        from pytorchcv.models.shufflenet import get_shufflenet

        model = get_shufflenet(groups=options.get("groups", 3), width_scale=width, num_classes=num_classes)
        model.features.final_pool = nn.AdaptiveAvgPool2d(1)  # Its default is fixed to 224 px.
        return model
    return convert_to_stock_layers(zoo.create_model(name, num_classes, **options))


def create_peer_with_weights(model: nn.Module, metadata: ModelMetadata) -> nn.Module:
    """The tensors pair up in order. pytorchcv concatenates in the opposite order, which changes logits but no times."""
    if not metadata.model.startswith("shufflenet"):
        peer = copy.deepcopy(model)
        if isinstance(peer.head, CCL):  # As if trained at this size, so that the peer does not pool.
            side = metadata.preprocess.image_size // 32
            peer.head.weight = nn.Parameter(resize_ccl_kernel(peer.head, side, side))
        return convert_to_stock_layers(peer).eval()
    peer = create_peer_network(metadata.model, len(metadata.classes), **metadata.options)
    peer.load_state_dict(dict(zip(peer.state_dict(), model.state_dict().values(), strict=True)))
    return peer.eval()


def convert_to_stock_layers(module: nn.Module) -> nn.Module:
    """Change `module` in place to use stock convolutions and in-place activations, with the same weights."""
    if isinstance(module, ConvBlock):
        activations = {"relu": nn.ReLU(inplace=True), "relu6": nn.ReLU6(inplace=True), None: nn.Identity()}
        return nn.Sequential(convert_to_stock_layers(module.conv), module.norm, activations[module.activation])
    if isinstance(module, DepthwiseConv):
        channels = module.in_channels
        conv = nn.Conv2d(channels, channels, 3, module.stride[0], padding=1, groups=channels, bias=False)
        conv.weight = module.weight
        return conv
    if not isinstance(module, LinearHead):
        for name, child in module.named_children():
            setattr(module, name, convert_to_stock_layers(child))
    return module
