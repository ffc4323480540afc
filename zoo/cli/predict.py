"""`zoo predict`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.console import escape_line, is_stdout_pipe_broken
from zoo.cli.options import BatchSize, Device, Json, Weights
from zoo.errors import ZooError, format_truncated_list

logger = logging.getLogger(__name__)

_CSV_HEADER = ("path", "predicted", "probability")
_DEFAULT_JSON_TOP = 5


def predict(
    weights: Weights,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_DIR...", help="Files, or directories to search.")],
    top: Annotated[
        int | None, typer.Option(min=1, help="The number of classes to print. [default: 1, or 5 as JSON]")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the predictions as CSV.")] = None,
    heatmaps: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write class activation maps to this directory.")
    ] = None,
    as_json: Json = False,
    device: Device = "auto",
    batch_size: BatchSize = None,
) -> None:
    """Predict the class of each image."""
    from zoo.data.scan import find_images
    from zoo.device import tune_process
    from zoo.inference.classifier import Classifier, load
    from zoo.inference.predictor import BATCH_SIZE, Prediction
    from zoo.reports.heat_maps import write_heat_maps
    from zoo.reports.spreadsheet import check_csv_path, write_csv

    if csv:
        check_csv_path(csv.expanduser(), _CSV_HEADER)
    tune_process()
    classifier = load(weights, device)
    if heatmaps and not isinstance(classifier, Classifier):
        raise ZooError("--heatmaps requires a weight file, because an exported file has no feature maps.")
    images = [path.expanduser() for path in images]
    paths = find_images(images)
    top = top or (_DEFAULT_JSON_TOP if as_json else 1)
    unreadable_paths, rows = [], []
    for path, result in zip(paths, classifier.iterate_predictions(paths, top, batch_size or BATCH_SIZE), strict=True):
        if not isinstance(result, Prediction):
            logger.warning("Skipping %s: %s", path, result)
            unreadable_paths.append(path)
            continue
        rows.append((str(path), result.label, round(result.probability, 6)))
        if as_json:
            ranked = [{"label": label, "probability": probability} for label, probability in result.top]
            print(json.dumps({"path": str(path), **ranked[0], "top": ranked}))
        else:
            print(escape_line("  ".join([str(path), *(f"{label}  {value:.1%}" for label, value in result.top)])))
        if is_stdout_pipe_broken() and not csv and not heatmaps:
            break
    if csv and rows:
        write_csv(csv.expanduser(), _CSV_HEADER, rows)
    if heatmaps and rows and isinstance(classifier, Classifier):
        write_heat_maps(classifier, paths, heatmaps.expanduser(), batch_size or BATCH_SIZE)
    # An unreadable file found in a directory is a warning; one passed as an argument is an error.
    if len(unreadable_paths) == len(paths) or set(unreadable_paths) & set(images):
        raise ZooError(f"Could not read {format_truncated_list(unreadable_paths)}.")
