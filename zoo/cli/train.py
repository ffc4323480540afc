"""`zoo train`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli.console import format_command, is_quiet
from zoo.cli.options import Data, Json, Overrides, Quiet

if TYPE_CHECKING:
    from zoo.distributed import DistributedContext
    from zoo.training.api import TrainingResult
    from zoo.training.signals import TrainingInterrupted


def train(
    overrides: Overrides = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_NAME", help="A YAML file or a shipped config. [default: default, or the run's]"),
    ] = None,
    data: Data = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="The run directory. [default: runs/CONFIG]")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the directory's run, or start it.")] = False,
    processes: Annotated[
        str | None, typer.Option(metavar="gpus|N", help="Train on all of this machine's GPUs, or in N processes.")
    ] = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Train a network, and save its best and last weights in a run directory."""
    from zoo.cli.processes import init_distributed_output, launch_processes, parse_process_count

    overrides = overrides or []
    if processes and (process_count := parse_process_count(processes)) > 1:
        values = {"--config": config, "--data": data, "--out": output_directory}
        flags = {"--resume": resume, "--json": as_json, "--quiet": is_quiet()}
        options = [f"{option}={value}" for option, value in values.items() if value is not None]
        options += [flag for flag, is_set in flags.items() if is_set]
        raise typer.Exit(launch_processes(process_count, ["train", *options, *overrides]))

    from zoo.device import tune_process
    from zoo.training import api
    from zoo.training.signals import TrainingInterrupted

    tune_process()
    exit_status = 0
    with init_distributed_output() as distributed:
        try:
            result = api.train(
                config, data, output_directory, overrides=overrides, resume=resume, distributed=distributed
            )
        except TrainingInterrupted as interruption:
            _print_interruption(interruption, distributed, as_json)
            exit_status = 128 + interruption.signal
        else:
            _print_result(result, as_json)
    raise typer.Exit(exit_status)


def _print_result(result: "TrainingResult", as_json: bool) -> None:
    directory, scores = result.output_directory, {"last": result.last, "best": result.best}
    if as_json:
        fields = {"status": "finished", "output_directory": str(directory), "seconds": result.seconds}
        rows = {name: {"epoch": score.epoch, **score.summary.model_dump()} for name, score in scores.items()}
        print(json.dumps(fields | rows))
        return
    print(f"\nTrained in {result.seconds:,.0f} s.")
    for name, score in scores.items():
        print(f"  {name}, epoch {score.epoch}: {score.summary}")
    print("\nNext:")
    print(" ", format_command("zoo", "eval", directory, "--data", result.data_root, "--report", directory / "report"))
    print(" ", format_command("zoo", "predict", directory, result.example_image or "IMAGE"))
    print(" ", format_command("zoo", "export", directory, "--format", "onnx", "--out", directory / "model.onnx"))
    print(" ", format_command("tensorboard", "--logdir", directory))


def _print_interruption(interruption: "TrainingInterrupted", distributed: "DistributedContext", as_json: bool) -> None:
    directory, process_count = interruption.output_directory, distributed.world_size
    is_single_machine = process_count == distributed.local_world_size
    options = ["--processes", process_count] if is_single_machine and process_count > 1 else []
    hint = "" if is_single_machine else " on one machine (under torchrun, add --resume)"
    command = format_command("zoo", "train", "--out", directory, "--resume", *options)
    stream = sys.stderr if as_json else sys.stdout
    print(f"\n{interruption} The checkpoint is saved. To continue{hint}:\n  {command}", file=stream, flush=True)
    if as_json:
        progress = {"step": interruption.step, "total_steps": interruption.total_steps}
        print(json.dumps({"status": "interrupted", "output_directory": str(directory), **progress}), flush=True)
