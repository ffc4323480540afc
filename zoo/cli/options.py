"""Arguments that several commands share."""

from typing import Annotated

import typer

from zoo.cli.console import suppress_progress


def _apply_quiet(context: typer.Context, quiet: bool) -> bool:
    if quiet:
        context.with_resource(suppress_progress())
    return quiet


Weights = Annotated[str, typer.Argument(metavar="WEIGHTS", help="A weight file, run directory, name or URL.")]
ConfigName = Annotated[str, typer.Option(metavar="FILE_OR_NAME", help="A YAML file or a shipped config.")]
Data = Annotated[str | None, typer.Option(metavar="DIR", help="The dataset: a path or a name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's, such as train.epochs=10."),
]
DatasetOverrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="data.classes, data.group_column or data.bit_depth."),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", callback=_apply_quiet, help="Print only results, warnings and errors.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Images per forward pass.")]
