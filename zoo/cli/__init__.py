"""The `zoo` command. Each command imports what it needs when it runs, so that `--help` returns immediately."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from zoo.cli import bench, data, download, evaluate, export, import_checkpoint, info, list_all, predict, train
from zoo.cli.console import guard_standard_streams, log_to_stderr
from zoo.cli.options import Quiet
from zoo.errors import PeerProcessError, ZooError, is_out_of_memory, redact_credentials
from zoo.version import __version__

_TRAINING_MEMORY_ADVICE = "Raise train.accumulation, or lower train.batch_size, data.image_size or data.workers."
_MEMORY_ADVICE_BY_COMMAND = {
    "train": _TRAINING_MEMORY_ADVICE,
    "bench": _TRAINING_MEMORY_ADVICE,
    "eval": "Lower --batch-size.",
    "predict": "Lower --batch-size.",
    "export": "Lower --image-size.",
    "info": "Lower image_size, width or num_classes.",
    "data": "Lower train.batch_size or data.image_size for a check, or --side for a pack.",
}

app = typer.Typer(
    help="Train, evaluate and export compact image classifiers: ShuffleNet, ChannelNet and MobileNet.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("predict")(predict.predict)
app.command("export")(export.export)
app.command("list")(list_all.list_all)
app.command("info")(info.info)
app.command("download")(download.download)
app.command("import")(import_checkpoint.import_checkpoint)
app.command("bench")(bench.bench)
app.add_typer(data.app, name="data")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"zoo {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Each option acts through its callback."""


def main(arguments: Sequence[str] | None = None) -> None:
    with guard_standard_streams(), log_to_stderr():
        try:
            app(arguments, prog_name="zoo")
        except Exception as error:
            if (message := _format_error(error, sys.argv[1:] if arguments is None else arguments)) is None:
                raise
            print(f"Error: {redact_credentials(message)}", file=sys.stderr)
            sys.exit(1 if isinstance(error, PeerProcessError) else 2)


def _format_error(error: Exception, arguments: Sequence[str]) -> str | None:
    """None for an unexpected error, which keeps its traceback."""
    if isinstance(error, ZooError | PeerProcessError):
        return str(error)
    if is_out_of_memory(error):
        command = next((argument for argument in arguments if not argument.startswith("-")), "")
        detail = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        return f"Out of memory. {_MEMORY_ADVICE_BY_COMMAND.get(command, 'Free some memory.')} ({detail[0][:200]})"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}"
    return None
