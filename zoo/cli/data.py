"""`zoo data`."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli.console import escape_line, format_command, print_table
from zoo.cli.options import ConfigName, Json, Overrides
from zoo.errors import ZooError

if TYPE_CHECKING:
    from zoo.reports.data_check import CheckResult

app = typer.Typer(help="Check or pack a dataset.", no_args_is_help=True, rich_markup_mode=None)

_MAX_CLASS_ROWS = 40
_MAX_LIST_ITEMS = 20
_DUPLICATE_TITLES = {
    "duplicates_across_splits": "Copies in more than one split, which are not scored",
    "duplicates_across_labels": "Copies under more than one label",
    "other_duplicates": "Copies within a class",
}


@app.command()
def check(
    data: Annotated[str, typer.Argument(metavar="DIR", help="The dataset: a path or a name.")],
    overrides: Overrides = None,
    config: ConfigName = "default",
    preview: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Output path of the batch preview. [default: the cache]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count, decode and compare every image. Exits with status 2 if training would fail."""
    from zoo.config import load_config
    from zoo.data.dataset import Dataset
    from zoo.reports.data_check import check_dataset

    settings = load_config(config, overrides or ()).model_copy(update={"device": "cpu"}).with_data(root=data)
    preview = preview.expanduser() if preview else _get_default_preview_directory() / "batch.png"
    result = check_dataset(Dataset(data, settings.data), settings, preview)
    if as_json:
        duplicates = {
            key: [[sample._asdict() for sample in group] for group in getattr(result, key)] for key in _DUPLICATE_TITLES
        }
        print(json.dumps({"ok": not result.errors, **asdict(result), **duplicates}))
    else:
        _print_counts(result)
        _print_problems(result)
    if result.errors:
        raise ZooError("Training would fail. " + " ".join(result.errors))


@app.command()
def pack(
    data: Annotated[str, typer.Argument(metavar="DIR", help="The dataset: a path or a name.")],
    output_directory: Annotated[Path, typer.Option("--out", metavar="PATH", help="Output directory; must not exist.")],
    overrides: Overrides = None,
    side: Annotated[int, typer.Option(min=8, help="The short side that training images are downscaled to.")] = 256,
    config: ConfigName = "default",
) -> None:
    """Write a dataset as Arrow files that load several times faster. `--data` then takes the pack."""
    from zoo.config import load_config
    from zoo.data.pack_writer import pack_dataset

    output_directory = output_directory.expanduser()
    data_config = load_config(config, overrides or ()).data
    splits = pack_dataset(data, output_directory, side, data_config)
    counts = ", ".join(f"{len(samples):,} {name}" for name, samples in splits.items())
    byte_count = sum(file.stat().st_size for file in output_directory.iterdir())
    print(f"Packed {counts} images in {byte_count / 1e6:,.1f} MB. Next:")
    print(" ", format_command("zoo", "train", "--config", config, "--data", output_directory))


def _get_default_preview_directory() -> Path:
    """The cache directory, or a new temporary one if that is not writable."""
    from zoo.filesystem import get_cache_directory

    try:
        (directory := get_cache_directory()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return Path(tempfile.mkdtemp(prefix="zoo-"))
    return directory


def _print_counts(result: "CheckResult") -> None:
    rows: list[list[object]] = [
        [name, *(counts.get(name, 0) for counts in result.counts.values())] for name in result.classes
    ]
    if len(rows) > _MAX_CLASS_ROWS:
        rows.sort(key=lambda row: row[1:], reverse=True)
        ellipsis_row = [f"({len(rows) - _MAX_CLASS_ROWS:,} more, in --json)", *("" for _ in result.counts)]
        rows[_MAX_CLASS_ROWS // 2 : -_MAX_CLASS_ROWS // 2] = [list(ellipsis_row)]
    if rows:
        totals = [f"{len(result.classes):,} classes", *(sum(counts.values()) for counts in result.counts.values())]
        print_table([["Class", *result.counts], *rows, totals])
    if result.held_out:
        print("\nThere is no val split, so the val images above are held out from train.")
    if result.imbalance:
        print(f"\nThe largest training class is {result.imbalance:.1f} times the smallest.")


def _print_problems(result: "CheckResult") -> None:
    for title, reasons in (("Unreadable", result.unreadable), ("Skipped", result.skipped)):
        _print_list(title, [f"{location}: {reason}" for location, reason in reasons.items()])
    for key, title in _DUPLICATE_TITLES.items():
        groups = getattr(result, key)
        _print_list(title, [" = ".join(f"{sample.path} ({sample.split})" for sample in group[:4]) for group in groups])
    _print_list("Warnings", result.warnings)
    if result.preview:
        print(f"\nReady to train. {result.preview} shows an augmented training batch.")


def _print_list(title: str, lines: list[str]) -> None:
    print(f"{title}: {len(lines):,}", *map(escape_line, lines[:_MAX_LIST_ITEMS]), sep="\n  ")
    if len(lines) > _MAX_LIST_ITEMS:
        print(f"  and {len(lines) - _MAX_LIST_ITEMS:,} more, in --json")
