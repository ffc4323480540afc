"""The networks, by name."""

from collections.abc import Callable
from typing import Any

from zoo.errors import ZooError, format_suggestion
from zoo.models.channelnet import channelnet_v1, channelnet_v2, channelnet_v3
from zoo.models.mobilenet import mobilenet_v1
from zoo.models.network import Network
from zoo.models.shufflenet_v1 import shufflenet_v1
from zoo.models.shufflenet_v2 import shufflenet_v2

__all__ = ["Network", "complete_options", "create_model", "get_default_options", "list_models"]

_BUILDERS: dict[str, Callable[..., Network]] = {
    "shufflenet_v1": shufflenet_v1,
    "shufflenet_v2": shufflenet_v2,
    "channelnet_v1": channelnet_v1,
    "channelnet_v2": channelnet_v2,
    "channelnet_v3": channelnet_v3,
    "mobilenet_v1": mobilenet_v1,
}


def list_models() -> list[str]:
    return list(_BUILDERS)


def get_default_options(name: str) -> dict[str, Any]:
    """The options that the model takes, with their defaults."""
    if name not in _BUILDERS:
        raise ZooError(f"There is no model '{name}'. {format_suggestion(name, _BUILDERS)}")
    return dict(_BUILDERS[name].__kwdefaults__ or {})


def complete_options(name: str, options: dict[str, Any], image_size: int) -> dict[str, Any]:
    """Every option of the model when it is built for `image_size`, so that no default is left implicit."""
    defaults = get_default_options(name)
    if "image_size" in defaults:
        defaults["image_size"] = image_size
    return defaults | options


def create_model(name: str, num_classes: int = 1000, **options: Any) -> Network:
    """A randomly initialized network that maps normalized (N, 3, H, W) images to logits."""
    defaults = get_default_options(name)
    for option in options:
        if option not in defaults:
            raise ZooError(f"{name} has no option '{option}'. {format_suggestion(option, defaults)}")
    if num_classes < 1:
        raise ZooError(f"num_classes must be at least 1, not {num_classes}.")
    try:
        return _BUILDERS[name](num_classes, **options)
    except ZooError as error:
        raise ZooError(f"{name}: {error}") from None
