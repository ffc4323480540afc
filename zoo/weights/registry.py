"""The named checkpoints, which registry.csv lists."""

import csv
import functools
import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, field_validator

from zoo.errors import ZooError, format_suggestion


class RegistryEntry(BaseModel, frozen=True):
    """A row of registry.csv. The field names are the JSON keys of `zoo list --json`."""

    name: str
    model: str
    options: dict[str, bool | int | float]
    classes: str
    """The dataset that it was trained on."""
    image_size: int
    resize: int
    top1: float
    measured_by: Literal["source", "zoo"]
    source: str
    """The publisher, which also selects the state dict layout."""
    licence: str
    address: str
    """A URL, or for shipped checkpoints a path relative to this package. The name is a key of `zoo list --json`."""
    hash: str
    """Of the file at `address`, or of the one file inside it if that is a zip archive."""

    @property
    def is_shipped(self) -> bool:
        return self.source == "zoo"

    @property
    def shipped_path(self) -> Path:
        return Path(__file__).parent / self.address

    @field_validator("options", mode="before")
    @classmethod
    def _parse_options(cls, text: str) -> dict[str, object]:
        return {key: json.loads(value) for key, value in (option.split("=") for option in text.split())}


@functools.cache
def load_registry() -> dict[str, RegistryEntry]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return {row["name"]: RegistryEntry.model_validate(row) for row in csv.DictReader(file)}


def get_checkpoint(name: str) -> RegistryEntry:
    if name not in load_registry():
        raise ZooError(f"Unknown checkpoint '{name}'. {format_suggestion(name, load_registry())}")
    return load_registry()[name]


def find_alternative(checkpoint: RegistryEntry) -> RegistryEntry | None:
    """Another publisher's checkpoint of the same architecture and classes."""
    architecture = checkpoint.name.partition(".")[0]
    for name, other in load_registry().items():
        if (
            name.startswith(f"{architecture}.")
            and other.classes == checkpoint.classes
            and other.source != checkpoint.source
        ):
            return other
    return None
