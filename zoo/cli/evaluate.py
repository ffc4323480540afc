"""`zoo eval`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.options import BatchSize, DatasetOverrides, Device, Json, Quiet, Weights
from zoo.errors import redact_credentials

logger = logging.getLogger(__name__)


def evaluate(
    weights: Weights,
    data: Annotated[str, typer.Option(metavar="DIR", help="A dataset (its val split), one split, or a name.")],
    overrides: DatasetOverrides = None,
    split: Annotated[str | None, typer.Option(help="Score this split of the dataset: train, val or test.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write index.html and predictions.csv here.")
    ] = None,
    as_json: Json = False,
    device: Device = "auto",
    batch_size: BatchSize = None,
    quiet: Quiet = False,
) -> None:
    """Score weights, or an exported file, on labelled images."""
    from zoo import evaluation
    from zoo.cli.processes import init_distributed_output
    from zoo.device import tune_process
    from zoo.reports.evaluation_page import check_report_directory, write_report

    if report:
        check_report_directory(report.expanduser())
    tune_process()
    with init_distributed_output() as distributed:
        result = evaluation.evaluate(
            weights,
            data,
            split=split,
            device=device,
            batch_size=batch_size,
            overrides=overrides or (),
            distributed=distributed,
        )
    if not distributed.is_main_process:
        return
    subject = f"{data}, {result.subset}"
    print(json.dumps(result.summarize().model_dump()) if as_json else f"{subject}: {result.summarize()}")
    if report:
        logger.info("Report: %s", write_report(report.expanduser(), result, redact_credentials(weights), subject))
