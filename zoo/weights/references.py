"""Resolves WEIGHTS: a file, a run directory, a checkpoint name, a URL or a Hugging Face repository."""

import difflib
from pathlib import Path

from zoo.data.identity.record import TrainingRecord
from zoo.download import has_hash
from zoo.errors import ZooError
from zoo.models import Network
from zoo.weights.hub import HUB_SCHEME, fetch_checkpoint, fetch_from_hub, fetch_url
from zoo.weights.registry import load_registry
from zoo.weights.serialization import ModelMetadata, read_weights

_URL_SCHEMES = ("https://", "http://")
SHIPPED_RECORD_PATH = Path(__file__).parent / "shipped" / "flowers.record.json"
"""The training images of the shipped checkpoints, whose files have format version 1 and no record."""


def is_weights_reference(weights: str) -> bool:
    is_remote = weights.startswith((*_URL_SCHEMES, HUB_SCHEME))
    return is_remote or weights in load_registry() or Path(weights).expanduser().exists()


def find_weights(weights: str | Path) -> Path:
    """Return the local path of the weight file, downloading it if necessary."""
    reference = str(weights)
    if reference.startswith(_URL_SCHEMES):
        return fetch_url(reference)
    if reference.startswith(HUB_SCHEME):
        return fetch_from_hub(reference)
    path = Path(weights).expanduser()
    if path.is_file():
        return path
    if (path / "best.safetensors").is_file():
        return path / "best.safetensors"
    if reference in load_registry():
        return fetch_checkpoint(load_registry()[reference])
    if path.is_dir():
        raise ZooError(f"{path} has no best.safetensors. Use a run directory or a weight file.")
    hint = "Use a run directory, a weight file, a name from `zoo list`, an https URL or hf://OWNER/REPOSITORY."
    close_matches = difflib.get_close_matches(reference, load_registry(), n=1)
    raise ZooError(
        f"The weights '{reference}' do not exist. " + (f"Did you mean '{close_matches[0]}'?" if close_matches else hint)
    )


def load_weights(weights: str | Path) -> tuple[Network, ModelMetadata]:
    """The network, in float32 and evaluation mode on the CPU, and its metadata."""
    path = find_weights(weights)
    model, metadata = read_weights(path)
    if not metadata.trained_on and _is_shipped_checkpoint(path):
        record = TrainingRecord.model_validate_json(SHIPPED_RECORD_PATH.read_bytes())
        metadata = metadata.model_copy(update={"trained_on": record})
    return model, metadata


def _is_shipped_checkpoint(path: Path) -> bool:
    """Compares the content, so that a copy of the file is recognized too."""
    return any(
        checkpoint.shipped_path.stat().st_size == path.stat().st_size and has_hash(path.read_bytes(), checkpoint.hash)
        for checkpoint in load_registry().values()
        if checkpoint.is_shipped and checkpoint.shipped_path.is_file()
    )
