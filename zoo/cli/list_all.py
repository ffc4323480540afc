"""`zoo list`."""

import json
from typing import TYPE_CHECKING

from zoo.cli.console import print_table
from zoo.cli.info import format_value
from zoo.cli.options import Json

if TYPE_CHECKING:
    from zoo.weights.registry import RegistryEntry


def list_all(as_json: Json = False) -> None:
    """List the models, the checkpoints, the shipped configs and the named datasets."""
    from zoo.config import list_shipped_configs
    from zoo.data.sources.builtin import BUILTIN_DATASETS
    from zoo.models import get_default_options, list_models
    from zoo.weights.registry import load_registry

    models = [{"name": name, "options": get_default_options(name)} for name in list_models()]
    if as_json:
        checkpoints = [checkpoint.model_dump() for checkpoint in load_registry().values()]
        names = {"configs": list_shipped_configs(), "datasets": list(BUILTIN_DATASETS)}
        print(json.dumps({"models": models, "checkpoints": checkpoints, **names}))
        return
    print("Models, with their default options:")
    print_table((f"  {name}", format_value(get_default_options(name))) for name in list_models())
    print("\nCheckpoints, for WEIGHTS:")
    print_table(
        (f"  {entry.name}", entry.classes, f"{entry.top1:.1f}% top-1", _format_attribution(entry), entry.licence)
        for entry in load_registry().values()
    )
    print("\nConfigs, for --config:", *list_shipped_configs(), sep="\n  ")
    print("\nDatasets, for --data:", *BUILTIN_DATASETS, sep="\n  ")


def _format_attribution(checkpoint: "RegistryEntry") -> str:
    return "as measured by us" if checkpoint.measured_by == "zoo" else f"as published by {checkpoint.source}"
