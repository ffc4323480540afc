"""Loads a teacher's network: a zoo weight file, or a timm model from Hugging Face."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from zoo.data.class_names import load_imagenet_classes
from zoo.errors import ZooError
from zoo.extras import require_extra
from zoo.models import Network
from zoo.preprocess import Preprocess
from zoo.training.finetune import PretrainedModel, copy_shared_layers
from zoo.weights import ModelMetadata, load_weights
from zoo.weights.registry import load_registry

_TIMM_HUB_PREFIXES = ("hf-hub:", "hf_hub:")


@dataclass(frozen=True)
class TeacherModel:
    network: nn.Module
    classes: tuple[str, ...]
    """Empty if they are unknown."""
    preprocess: Preprocess
    has_fixed_size: bool
    replace_head: Callable[[tuple[str, ...]], nn.Module]
    metadata: ModelMetadata | None = None
    """None for a timm model."""


def load_teacher_model(reference: str | None, stored_metadata: ModelMetadata | None = None) -> TeacherModel | None:
    """With `stored_metadata` from a checkpoint, which also holds the teacher's weights, `reference` is not read."""
    if reference is None:
        return None
    with torch.random.fork_rng(devices=[]):  # The initialization must not advance the caller's RNG.
        if stored_metadata:
            return _wrap_zoo_model(stored_metadata.build_model(), stored_metadata)
        return _load_reference(reference)


def is_zoo_teacher(reference: str | None) -> bool:
    """Whether `reference` names a weight file, and not a timm model."""
    if reference is None:
        return False
    name = _get_timm_name(reference)
    is_file = Path(reference).exists() or name.endswith(".safetensors") or "/" in name
    return (is_file or reference in load_registry()) and not name.startswith(_TIMM_HUB_PREFIXES)


def _get_timm_name(reference: str) -> str:
    return reference.removeprefix("hf://").removeprefix("timm/")


def _load_reference(reference: str) -> TeacherModel:
    try:
        if is_zoo_teacher(reference):
            return _wrap_zoo_model(*load_weights(reference))
        return _load_timm_model(_get_timm_name(reference))
    except ZooError as error:
        raise ZooError(f"distil.teacher: {error}") from None


def _wrap_zoo_model(network: Network, metadata: ModelMetadata) -> TeacherModel:
    def replace_head(classes: tuple[str, ...]) -> nn.Module:
        model = metadata.model_copy(update={"classes": classes}).build_model()
        copy_shared_layers(model, classes, PretrainedModel(network, metadata))
        return model

    return TeacherModel(network, metadata.classes, metadata.preprocess, False, replace_head, metadata)


def _load_timm_model(name: str) -> TeacherModel:
    require_extra("timm", f"'{name}' is not a path or a name from `zoo list`, and a timm model")
    import timm
    from timm.data import infer_imagenet_subset  # type: ignore[attr-defined]

    if not name.startswith(_TIMM_HUB_PREFIXES) and not timm.is_model(name):
        raise ZooError(f"'{name}' is not a path, a name from `zoo list` or a timm model such as resnet18.a1_in1k.")
    try:
        network: Any = timm.create_model(name, pretrained=True)
    except Exception as error:  # Neither timm's errors nor the hub's have a common base class.
        raise ZooError(f"Could not load {name} from Hugging Face: {str(error).splitlines()[0]}") from None

    def replace_head(classes: tuple[str, ...]) -> nn.Module:
        network.reset_classifier(len(classes))
        return network

    pretrained_config = network.pretrained_cfg
    image_size = pretrained_config["input_size"][-1]
    preprocess = Preprocess(
        image_size=image_size, resize=image_size, mean=pretrained_config["mean"], std=pretrained_config["std"]
    )
    classes = tuple(load_imagenet_classes().values()) if infer_imagenet_subset(network) == "imagenet-1k" else ()
    return TeacherModel(network, classes, preprocess, pretrained_config.get("fixed_input_size", False), replace_head)
