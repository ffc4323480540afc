"""ChannelNet v1, v2 and v3 (Gao et al., arXiv 1809.01330), as the paper's table gives them."""

import math

from torch import nn

from zoo.blocks import CCL, GCWM, GM, DWSConv, DWSCWConv, LinearHead
from zoo.errors import ZooError
from zoo.limits import MAX_IMAGE_SIZE
from zoo.models.mobilenet import build_mobilenet, compute_mobilenet_channels
from zoo.models.network import Network, require_one_of


def channelnet_v1(num_classes: int, *, width: float = 1.0, groups: int = 2, stem_stride: int = 4) -> Network:
    """MobileNet with group modules in place of its five middle blocks."""
    features = compute_mobilenet_channels(width)[-1]
    last, head = DWSConv(features, features), LinearHead(features, num_classes)
    return _build_channelnet(last, head, width, groups, stem_stride)


def channelnet_v2(num_classes: int, *, width: float = 1.0, groups: int = 2, stem_stride: int = 4) -> Network:
    """v1 with a channel-wise convolution in place of its last 1×1."""
    features = compute_mobilenet_channels(width)[-1]
    return _build_channelnet(DWSCWConv(features), LinearHead(features, num_classes), width, groups, stem_stride)


def channelnet_v3(
    num_classes: int, *, width: float = 1.0, groups: int = 2, stem_stride: int = 4, image_size: int = 224
) -> Network:
    """v2 with a convolutional classification layer, sized for `image_size`, in place of its linear one."""
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise ZooError(f"image_size must be from 1 to {MAX_IMAGE_SIZE}, got {image_size}.")
    features = compute_mobilenet_channels(width)[-1]
    try:
        head = CCL(features, num_classes, size=math.ceil(image_size / (8 * stem_stride)))
    except ValueError as error:
        raise ZooError(f"At width {width}, {error}. Use a larger width, or channelnet_v2.") from None
    return _build_channelnet(DWSCWConv(features), head, width, groups, stem_stride)


def _build_channelnet(last: nn.Module, head: nn.Module, width: float, groups: int, stem_stride: int) -> Network:
    require_one_of("groups", groups, (1, 2, 4, 8))
    channels = compute_mobilenet_channels(width)[-2]
    middle = (GCWM(channels, groups), GCWM(channels, groups), GM(channels, groups))
    return build_mobilenet(DWSConv, "relu6", middle, last, head, width=width, stem_stride=stem_stride)
