"""`zoo import`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.errors import format_truncated_list
from zoo.limits import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE


def import_checkpoint(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A state dict in a publisher's layout.")],
    like: Annotated[str, typer.Option(metavar="NAME", help="The checkpoint whose network and layout it has.")],
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE.safetensors", help="The weight file to write.")],
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE_OR_DIR", help="Class names: one per line, or ImageFolder's root directory."),
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(min=MIN_IMAGE_SIZE, max=MAX_IMAGE_SIZE, help="The size that it was fine-tuned at.")
    ] = None,
) -> None:
    """Convert a torchvision, pytorchcv or mmpretrain checkpoint. None of its code runs, and nothing is downloaded."""
    from zoo.weights import convert

    output_path = output_path.expanduser()
    classes_path = classes.expanduser() if classes else None
    metadata = convert.import_checkpoint(file.expanduser(), like, output_path, classes_path, image_size)
    print(
        f"Wrote {output_path}: {metadata.model} at {metadata.preprocess.image_size} px, with ImageNet's normalization "
        f"and the classes {format_truncated_list(metadata.classes)}."
    )
