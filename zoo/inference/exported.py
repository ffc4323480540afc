"""Exported files: their metadata, format detection, and a classifier that runs them."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import torch
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import Tensor

from zoo.data.holdout import HoldoutSplit
from zoo.data.identity.record import TrainingRecord
from zoo.errors import ZooError, is_out_of_memory
from zoo.extras import require_extra
from zoo.filesystem import Migrations, parse_versioned_json
from zoo.inference.backends import BACKENDS, NCNN_FILES
from zoo.inference.embedded_metadata import METADATA_READERS
from zoo.inference.predictor import Predictor
from zoo.limits import MAX_MODEL_BYTES
from zoo.preprocess import Preprocess
from zoo.weights import ModelMetadata

FORMAT_VERSION = 2
MIGRATIONS: Migrations = {1: lambda fields: fields | {"bit_depth": None, "trained_on": None}}
INPUT_DESCRIPTION = "float32 (N, 3, image_size, image_size), RGB from 0 to 255"


class ExportMetadata(BaseModel):
    """Omits `mean` and `std`: the graph normalizes its input, and a caller must not do so again."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    model: str
    input: str = INPUT_DESCRIPTION
    image_size: int
    mode: str
    resize: int
    interpolation: str
    bit_depth: int | None
    classes: tuple[str, ...] = Field(min_length=1)
    held_out: HoldoutSplit | None
    trained_on: TrainingRecord | None

    @classmethod
    def from_model_metadata(cls, metadata: ModelMetadata) -> "ExportMetadata":
        resizing = metadata.preprocess.model_dump(exclude={"mean", "std"})
        return cls(
            model=metadata.model,
            classes=metadata.classes,
            held_out=metadata.held_out,
            trained_on=metadata.trained_on,
            **resizing,
        )

    @property
    def preprocess(self) -> Preprocess:
        return Preprocess(**self.model_dump(include=set(Preprocess.model_fields)))

    @model_validator(mode="after")
    def _validate_preprocess(self) -> Self:
        _ = self.preprocess
        return self


class ExportedClassifier(Predictor):
    """Runs an exported file in its own runtime, on the CPU."""

    def __init__(self, path: Path, file_format: str, thread_count: int | None = None) -> None:
        require_extra(file_format, f"Running {path}")
        metadata = read_export_metadata(path, file_format)
        with _report_runtime_errors(path):
            self._forward = BACKENDS[file_format](path, thread_count or torch.get_num_threads())
        self._path = path
        super().__init__(metadata.classes, metadata.preprocess, metadata)

    def predict_logits(self, images: Tensor) -> Tensor:
        pixels = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        with _report_runtime_errors(self._path):
            return self._forward(pixels)


def read_export_metadata(path: Path, file_format: str) -> ExportMetadata:
    """Of the runtimes, only ExecuTorch's has to be installed for this."""
    if file_format == "executorch":
        require_extra(file_format, f"Reading {path}")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ZooError(f"{path} exceeds the limit of {MAX_MODEL_BYTES:,} bytes for a model.")
    with _report_runtime_errors(path):
        metadata_json = METADATA_READERS[file_format](path)
    return parse_versioned_json(ExportMetadata, metadata_json, FORMAT_VERSION, path, MIGRATIONS)


@contextmanager
def _report_runtime_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes' exceptions share no base class.
        if is_out_of_memory(error):
            raise
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ZooError(f"{path} is corrupt, or is not a file that `zoo export` wrote: {reason}") from None


def detect_export_format(path: Path) -> str | None:
    """The export format, detected from the content. None if `path` is not an export."""
    if (path / NCNN_FILES.graph).is_file() or (path.name in NCNN_FILES and path.is_file()):
        return "ncnn"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(9)
    if re.fullmatch(rb"ET\d\d", header[4:8]):
        return "executorch"
    if header.startswith(b"PK\x03\x04"):
        with _report_runtime_errors(path), zipfile.ZipFile(path) as archive:
            return "pt2" if any(name.endswith("/archive_format") for name in archive.namelist()) else None
    return "onnx" if header[:1] == b"\x08" and header[8:] != b"{" else None
