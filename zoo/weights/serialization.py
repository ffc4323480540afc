"""The weight file: safetensors, with the model's JSON metadata in its header."""

from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open
from torch import Tensor

from zoo.data.holdout import HoldoutSplit
from zoo.data.identity.record import TrainingRecord
from zoo.errors import ZooError, format_truncated_list
from zoo.filesystem import Migrations, parse_versioned_json, write_file_atomically
from zoo.models import Network, create_model
from zoo.preprocess import Preprocess

FORMAT_VERSION = 2
MIGRATIONS: Migrations = {1: lambda fields: fields | {"trained_on": None}}
_METADATA_KEY = "zoo"
_HINT = "Use a weight file that zoo wrote, or convert a checkpoint with `zoo import`."


class ModelMetadata(BaseModel):
    """Everything needed to use the weights without the config or the training data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    model: str
    options: dict[str, bool | int | float]
    classes: tuple[str, ...] = Field(min_length=1)
    preprocess: Preprocess
    held_out: HoldoutSplit | None = None
    trained_on: TrainingRecord | None = None

    def build_model(self) -> Network:
        return create_model(self.model, len(self.classes), **self.options)

    def with_bit_depth(self, bit_depth: int | None) -> "ModelMetadata":
        """None keeps the stored depth."""
        preprocess = self.preprocess.model_copy(update={"bit_depth": bit_depth or self.preprocess.bit_depth})
        return self.model_copy(update={"preprocess": preprocess})

    def with_image_size(self, image_size: int) -> "ModelMetadata":
        """A copy whose preprocessing produces `image_size`."""
        return self.model_copy(update={"preprocess": self.preprocess.at_size(image_size)})


def save_weights(
    path: Path,
    model: Network,
    metadata: ModelMetadata,
    half: bool = False,
    extra_metadata: dict[str, str] | None = None,
) -> None:
    """With `half`, BatchNorm's running statistics stay float32, because a small variance would round to zero."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    if half:
        tensors |= {name: tensors[name].half() for name, _ in model.named_parameters()}
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            safetensors.torch.save(tensors, {_METADATA_KEY: metadata.model_dump_json(), **(extra_metadata or {})})
        )


def read_weights(file_path: Path, url: str | None = None) -> tuple[Network, ModelMetadata]:
    """Error messages name `url` in place of `file_path` if it is given."""
    source = url or file_path
    try:
        with safe_open(file_path, framework="pt") as file:
            metadata = _parse_metadata(source, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        raise ZooError(f"{source} is truncated or is not a safetensors file. {_HINT}") from None
    # The random initialization is overwritten, and must not advance the caller's RNG.
    with torch.random.fork_rng(devices=[]):
        try:
            model = metadata.build_model()
        except ZooError as error:
            raise ZooError(f"{source}: {error}") from None
    _check_tensors(source, tensors, model.state_dict())
    model.load_state_dict(tensors)
    return model.eval(), metadata


def _parse_metadata(source: object, header: dict[str, str]) -> ModelMetadata:
    if _METADATA_KEY not in header:
        raise ZooError(f"{source} has no zoo metadata. {_HINT}")
    return parse_versioned_json(ModelMetadata, header[_METADATA_KEY], FORMAT_VERSION, source, MIGRATIONS)


def _check_tensors(source: object, tensors: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    shapes, expected_shapes = ({(name, t.shape) for name, t in state.items()} for state in (tensors, expected))
    if mismatched_keys := sorted({name for name, _ in shapes ^ expected_shapes}):
        raise ZooError(
            f"{source} is corrupt: {format_truncated_list(mismatched_keys, 3)} do not match its model. "
            "Restore it from a backup."
        )
    require_finite(source, tensors)


def require_finite(source: object, tensors: dict[str, Tensor]) -> None:
    if nonfinite_keys := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise ZooError(f"{source} contains NaN or infinite values in {format_truncated_list(nonfinite_keys, 3)}.")
