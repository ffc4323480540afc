"""`zoo export`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli.console import format_command
from zoo.cli.options import DatasetOverrides, Weights
from zoo.errors import ZooError
from zoo.limits import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE

if TYPE_CHECKING:
    from zoo.export.api import ExportMeasurement


class Format(StrEnum):
    onnx = "onnx"
    pt2 = "pt2"
    executorch = "executorch"
    ncnn = "ncnn"
    safetensors = "safetensors"


def export(
    weights: Weights,
    file_format: Annotated[Format, typer.Option("--format", help="The target runtime.")],
    output_path: Annotated[Path, typer.Option("--out", metavar="PATH", help="The output file; for ncnn, a directory.")],
    overrides: DatasetOverrides = None,
    image_size: Annotated[
        int | None, typer.Option(min=MIN_IMAGE_SIZE, max=MAX_IMAGE_SIZE, help="[default: the weights']")
    ] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize (onnx, executorch). Requires --data.")] = False,
    float16: Annotated[bool, typer.Option("--float16", help="Store float16 weights (safetensors).")] = False,
    data: Annotated[
        str | None, typer.Option(metavar="DIR", help="Check accuracy on its val split; int8 calibrates on its train.")
    ] = None,
    max_loss: Annotated[
        float | None,
        typer.Option(min=0, metavar="POINTS", help="The maximum top-1 loss. [default: 1, or two images if more]"),
    ] = None,
) -> None:
    """Export a model to another runtime, and verify it there against the source model."""
    if int8 and float16:
        raise ZooError("--int8 and --float16 are mutually exclusive.")
    from zoo.device import tune_process
    from zoo.export.api import export_model

    tune_process()
    export_model(
        weights,
        file_format.value,
        output_path,
        precision="int8" if int8 else "float16" if float16 else "float32",
        image_size=image_size,
        data=data,
        max_loss=max_loss,
        overrides=overrides or (),
        on_measurement=_print_measurement,
    )
    output_path = output_path.expanduser()
    print(f"Wrote {output_path}, and checked it against its source. Next:")
    print(" ", format_command("zoo", "predict", output_path, "IMAGE"))


def _print_measurement(measurement: "ExportMeasurement") -> None:
    megabytes, score = measurement.size_bytes / 1e6, f", {measurement.summary}" if measurement.summary else ""
    print(f"{measurement.precision:>7}: {megabytes:.2f} MB, {measurement.latency_ms:.2f} ms on one thread{score}")
