"""Initializing a model from pretrained weights, and freezing its first stages."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from zoo.blocks import LinearHead
from zoo.config import Config, ModelConfig, load_config
from zoo.errors import ZooError, format_truncated_list
from zoo.models import Network, get_default_options
from zoo.preprocess import Preprocess
from zoo.weights import ModelMetadata, load_weights
from zoo.weights.registry import load_registry

# These change only the strides or the head. Every other option changes the meaning of the weights.
_OVERRIDABLE_OPTIONS = ("stem_stride", "image_size")
RESIZING_KEYS = ("image_size", "resize_mode", "crop_fraction", "interpolation")


class PretrainedModel(NamedTuple):
    network: Network
    metadata: ModelMetadata


def load_pretrained_model(config: ModelConfig) -> PretrainedModel | None:
    try:
        return PretrainedModel(*load_weights(config.pretrained)) if config.pretrained else None
    except ZooError as error:
        raise ZooError(f"model.pretrained: {error}") from None


def inherit_architecture(config: ModelConfig, source: ModelMetadata) -> tuple[str, dict[str, Any]]:
    """Return the model's name and options, taken from `source` where `config` has null."""
    name, configured_options = config.name or source.model, config.get_options()
    if name != source.model and not all(model.startswith("channelnet") for model in (name, source.model)):
        alternatives = [checkpoint.name for checkpoint in load_registry().values() if checkpoint.model == name]
        examples = f", such as {format_truncated_list(alternatives, 2)}" if alternatives else ""
        raise ZooError(
            f"model.name is {name}, but model.pretrained, {config.pretrained}, is a {source.model}. "
            f"Set model.name=null to use that network, or choose other weights{examples}."
        )
    inherited_options = get_default_options(source.model) | source.options
    for key, value in configured_options.items():
        if key not in _OVERRIDABLE_OPTIONS and inherited_options.get(key, value) != value:
            raise ZooError(
                f"model.{key} is {value}, but {config.pretrained} has {inherited_options[key]}. "
                f"Set model.{key}=null, or choose other weights from `zoo list`."
            )
    inherited_options.pop("image_size", None)
    return name, inherited_options | configured_options


def inherit_resizing(config: Config, source: Preprocess | None) -> Config:
    """Replace each null resizing setting with that of `source`, or without one with the default config's."""
    inherited = load_config("default").data.model_dump(include=set(RESIZING_KEYS))
    if source:
        inherited |= {
            "image_size": source.image_size,
            "resize_mode": source.mode,
            "interpolation": source.interpolation,
        }
        inherited |= {"crop_fraction": source.image_size / source.resize} if source.mode == "crop" else {}
    return config.with_data(**{key: inherited[key] for key in RESIZING_KEYS if getattr(config.data, key) is None})


def copy_shared_layers(model: Network, classes: tuple[str, ...], pretrained_model: PretrainedModel) -> str:
    """Copy every layer that both models have, and the head as far as `classes` match. Returns a summary."""
    target, source = model.state_dict(), pretrained_model.network.state_dict()
    layers = dict.fromkeys(_get_layer_name(key) for key, _ in model.named_parameters())
    mismatched_layers = {
        _get_layer_name(key) for key in target if key not in source or source[key].shape != target[key].shape
    }
    if classes != pretrained_model.metadata.classes:
        mismatched_layers.add("head")
    new_layers = [layer for layer in layers if layer in mismatched_layers]
    if frozen_layers := [layer for layer in new_layers if not model.get_submodule(layer).training]:
        raise ZooError(
            f"model.freeze would freeze {format_truncated_list(frozen_layers)}, "
            "which the pretrained weights do not contain. Lower model.freeze."
        )
    model.load_state_dict({key: source[key] for key in target if _get_layer_name(key) not in new_layers}, strict=False)

    unused_layers = dict.fromkeys(
        _get_layer_name(key) for key in source if _get_layer_name(key) in new_layers or key not in target
    )
    count = sum(weight.numel() for key, weight in model.named_parameters() if _get_layer_name(key) not in new_layers)
    summary = f"loaded {len(layers) - len(new_layers)} of {len(layers)} layers, {count:,} parameters"
    if new_layers:
        summary += f"; new: {format_truncated_list(new_layers)}; unused: {format_truncated_list(unused_layers)}"
    if "head" in new_layers and (row_count := _copy_head_rows(model, classes, pretrained_model)):
        summary += f"; the new head keeps the rows of {row_count} classes"
    return summary


@torch.no_grad()
def _copy_head_rows(model: Network, classes: tuple[str, ...], pretrained_model: PretrainedModel) -> int:
    """Copy the rows of the classes that match by name, and return their count."""
    source_indices = {name: index for index, name in enumerate(pretrained_model.metadata.classes)}
    rows = {index: source_indices[name] for index, name in enumerate(classes) if name in source_indices}
    head, source_head = model.head, pretrained_model.network.head
    # A few equal names in two unrelated tasks, such as ImageNet's daisy, would only bias the new head.
    is_same_task = 2 * len(rows) >= min(len(classes), len(source_indices)) and len(rows) > 1
    if not (is_same_task and isinstance(head, LinearHead) and isinstance(source_head, LinearHead)):
        return 0
    for parameter, source in zip(head.parameters(), source_head.parameters(), strict=True):
        parameter[list(rows)] = source[list(rows.values())].to(parameter.dtype)
    return len(rows)


def freeze_stages(model: Network, count: int) -> None:
    """Freeze the weights and BatchNorm statistics of the first `count` modules out of the stem and the stages."""
    modules: list[nn.Module] = [model.stem, *model.stages]
    for module in modules[:count]:
        # `model.train()` calls this on each child. A subclass would do too, but kernels are selected by type.
        module.train = partial(_keep_eval_mode, module)  # type: ignore[method-assign]
        module.requires_grad_(False).eval()


def _keep_eval_mode(module: nn.Module, mode: bool = True) -> nn.Module:
    return nn.Module.train(module, False)


def _get_layer_name(tensor_name: str) -> str:
    """A convolution and its BatchNorm count as one layer, and so does the whole head."""
    module_name = tensor_name.rpartition(".")[0]
    return "head" if module_name.startswith("head") else module_name.removesuffix(".conv").removesuffix(".norm")
