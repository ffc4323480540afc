"""Converts a publisher's checkpoint, or a fine-tuned copy of one, to a zoo network."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from zoo.data.class_names import load_imagenet_classes, normalize_class_name
from zoo.errors import ZooError, format_truncated_list
from zoo.filesystem import require_replaceable
from zoo.limits import MAX_MODEL_BYTES
from zoo.models import Network, complete_options
from zoo.preprocess import Preprocess
from zoo.weights.layouts import LAYOUTS, load_external_state_dict
from zoo.weights.registry import RegistryEntry, get_checkpoint
from zoo.weights.safe_pickle import read_pickle
from zoo.weights.serialization import ModelMetadata, require_finite, save_weights

logger = logging.getLogger(__name__)

_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.|model\.)+")


def import_checkpoint(
    path: Path, like: str, output_path: Path, classes_path: Path | None = None, image_size: int | None = None
) -> ModelMetadata:
    """`zoo import`: convert the state dict at `path`, which has the layout of the checkpoint named `like`."""
    checkpoint = get_checkpoint(like)
    if checkpoint.is_shipped:
        raise ZooError(f"{like} is one of zoo's own weight files, which need no import. Name a publisher's checkpoint.")
    require_replaceable(output_path)
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ZooError(f"{path} exceeds the limit of {MAX_MODEL_BYTES:,} bytes for a checkpoint.")
    classes = _read_class_names(classes_path) if classes_path else None
    model, metadata = convert_checkpoint(extract_zipped_checkpoint(path.read_bytes()), path, checkpoint, classes)
    metadata = metadata.with_image_size(image_size) if image_size else metadata
    save_weights(output_path, model, metadata)
    return metadata


def extract_zipped_checkpoint(content: bytes) -> bytes:
    """Extract the only .pth file of a zip archive, as pytorchcv publishes it. Other content is returned unchanged."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        (member,) = (item for item in archive.infolist() if re.fullmatch(r"(?!__MACOSX).*\.pth?", item.filename))
        return archive.read(member) if member.file_size <= MAX_MODEL_BYTES else content
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError):
        return content


def convert_checkpoint(
    content: bytes, source: object, like: RegistryEntry, classes: Sequence[str] | None = None
) -> tuple[Network, ModelMetadata]:
    """`like` determines the network and the layout. `source` names the file in error messages."""
    layout, tensors = LAYOUTS[like.source], _read_tensors(content, source)
    require_finite(source, tensors)
    # A fine-tuned head is often Sequential(Dropout, Linear), which adds an index to its keys.
    indexed_head = re.compile(rf"^{re.escape(layout.head)}\.\d+\.")
    if sum(map(bool, map(indexed_head.match, tensors))) == 2:
        tensors = {indexed_head.sub(f"{layout.head}.", name): tensor for name, tensor in tensors.items()}
    if (weight := tensors.get(f"{layout.head}.weight")) is None or weight.dim() != 2:
        matching_publishers = [
            publisher for publisher, other in LAYOUTS.items() if next(other.iterate_blocks())[0] + ".weight" in tensors
        ]
        hint = (
            f"It looks like {matching_publishers[0]}'s; `zoo list` shows those names."
            if set(matching_publishers) - {like.source}
            else ""
        )
        raise ZooError(f"{source} does not have {like.source}'s layout: it lacks {layout.head}.weight. {hint}".strip())

    if len(weight) == 1:  # softmax(0, z) equals (1 - sigmoid(z), sigmoid(z)).
        head_keys = tensors.keys() & {f"{layout.head}.weight", f"{layout.head}.bias"}
        tensors |= {key: torch.cat((torch.zeros_like(tensors[key]), tensors[key])) for key in head_keys}
        if classes is not None and len(classes) != 2:
            raise ZooError(
                f"{source} has one logit, so --classes must list two names: the negative class, then the positive one."
            )

    metadata = ModelMetadata(
        model=like.model,
        options=complete_options(like.model, like.options, like.image_size),
        classes=_resolve_class_names(classes, max(2, len(weight)), source),
        preprocess=Preprocess(image_size=like.image_size, resize=like.resize),
    )
    with torch.random.fork_rng(devices=[]):
        model = metadata.build_model()
    try:
        load_external_state_dict(model, tensors, layout)
    except ZooError as error:
        raise ZooError(f"{source} does not match {like.name}: {error}. `zoo list` shows the other names.") from None
    return model.eval(), metadata


def _read_tensors(content: bytes, source: object) -> dict[str, Tensor]:
    hint = "Use a file that contains a state dict: torch.save(model.state_dict(), FILE)."
    if content[8:9] != b"{":
        stored = read_pickle(content, source, hint)
    else:
        try:
            stored = safetensors.torch.load(content)
        except safetensors.SafetensorError:
            raise ZooError(f"{source} is truncated or corrupt. {hint}") from None
    if isinstance(stored, Mapping):
        stored = next((stored[key] for key in _STATE_DICT_KEYS if isinstance(stored.get(key), Mapping)), stored)
    if not isinstance(stored, Mapping) or not all(isinstance(value, Tensor) for value in stored.values()):
        keys = ", ".join(_STATE_DICT_KEYS)
        raise ZooError(f"{source} contains no state dict, at the top level or under {keys}. {hint}")
    return {_WRAPPER_PREFIXES.sub("", str(name)): tensor.detach() for name, tensor in stored.items()}


def _read_class_names(path: Path) -> list[str]:
    if path.is_dir():
        # ImageFolder indexes every subdirectory, including hidden ones, in lexicographic order: 1, 10, 2.
        root = path / "train" if any(path.glob("train/*/")) else path
        return sorted(entry.name for entry in root.iterdir() if entry.is_dir())
    try:
        return [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise ZooError(f"{path} is not UTF-8 text. Save it as UTF-8, with one class name per line.") from None


def _resolve_class_names(classes: Sequence[str] | None, class_count: int, source: object) -> tuple[str, ...]:
    if classes is None:
        if class_count == len(load_imagenet_classes()):
            return tuple(load_imagenet_classes().values())
        logger.warning(
            "%s has %d classes and no names for them. Pass --classes, because eval matches by name.",
            source,
            class_count,
        )
        return tuple(f"output {index}" for index in range(class_count))
    names = tuple(map(normalize_class_name, classes))
    if len(names) != class_count:
        raise ZooError(
            f"{source} has {class_count:,} classes, and --classes lists {len(names):,}: {format_truncated_list(names)}."
        )
    if len(set(names)) < class_count:
        duplicate = next(name for name in names if names.count(name) > 1)
        raise ZooError(f"--classes repeats '{duplicate}'. Class names must be unique.")
    return names
