"""`zoo info`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from zoo.cli.console import print_table
from zoo.cli.options import Json
from zoo.errors import ZooError, format_suggestion, format_truncated_list

_BINARY_FIELDS = {"held_out": {"digests"}, "trained_on": {"digests", "hashes"}}


def info(
    target: Annotated[str, typer.Argument(metavar="MODEL_OR_WEIGHTS", help="A model, weights or an exported file.")],
    options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OPTION=VALUE]...", help="A model's options, num_classes or image_size."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a model's parameter and MAC counts, and a weight file's metadata."""
    from zoo.models import list_models
    from zoo.weights import is_weights_reference
    from zoo.weights.registry import load_registry

    if target in list_models():
        properties = _get_model_properties(target, options or [])
    elif not is_weights_reference(target):
        hint = format_suggestion(target, [*list_models(), *load_registry()])
        raise ZooError(f"'{target}' is not a model name, a checkpoint name or an existing path. {hint}")
    elif options:
        raise ZooError(f"A weight file's options cannot be overridden. Remove {format_truncated_list(options)}.")
    else:
        properties = _get_weight_properties(target)
    if as_json:
        print(json.dumps(properties))
    else:
        print_table((name, format_value(value)) for name, value in properties.items() if value is not None)


def _get_model_properties(name: str, arguments: list[str]) -> dict[str, Any]:
    from zoo.config import parse_model_options
    from zoo.models import complete_options, create_model
    from zoo.models.counts import count_macs, count_parameters

    query = parse_model_options(arguments)
    options = complete_options(name, query.get_options(), query.image_size)
    model = create_model(name, query.num_classes, **options)
    return {
        "model": name,
        "options": options,
        "num_classes": query.num_classes,
        "image_size": query.image_size,
        "parameters": count_parameters(model),
        "macs": count_macs(model, query.image_size),
    }


def _get_weight_properties(weights: str) -> dict[str, Any]:
    from zoo.inference.exported import detect_export_format, read_export_metadata
    from zoo.models.counts import count_macs, count_parameters
    from zoo.weights import load_weights

    if file_format := detect_export_format(path := Path(weights).expanduser()):
        export_metadata = read_export_metadata(path, file_format)
        fields = export_metadata.model_dump(mode="json", exclude=_BINARY_FIELDS)
        return {"format": file_format, **fields, "num_classes": len(export_metadata.classes)}
    model, metadata = load_weights(weights)
    return {
        **metadata.model_dump(mode="json", exclude=_BINARY_FIELDS),
        "num_classes": len(metadata.classes),
        "image_size": metadata.preprocess.image_size,
        "parameters": count_parameters(model),
        "macs": count_macs(model, metadata.preprocess.image_size),
    }


def format_value(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={str(item).lower().replace(' ', '')}" for key, item in value.items())
    if isinstance(value, list):
        return format_truncated_list(value, 20)
    return f"{value:,}" if isinstance(value, int) else str(value)
