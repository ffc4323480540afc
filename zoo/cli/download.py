"""`zoo download`."""

from typing import Annotated

import typer


def download(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A checkpoint from `zoo list`, or a URL.")],
) -> None:
    """Download a checkpoint to the cache, and print the path of its weight file."""
    from zoo.weights import find_weights

    print(find_weights(name))
