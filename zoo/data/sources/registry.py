"""The dataset readers, in order of precedence."""

from collections.abc import Callable
from pathlib import Path

from zoo.config import DatasetOptions
from zoo.data.sources.image_folder import read_image_folder
from zoo.data.sources.label_file.reader import read_label_files
from zoo.data.sources.pack import read_pack
from zoo.data.sources.parquet import read_parquet
from zoo.data.sources.source import DatasetLocation, DatasetSource
from zoo.errors import ZooError

Reader = Callable[[DatasetLocation], DatasetSource | None]
"""Returns None for another format, and raises `ZooError` for an invalid dataset in its own format."""

# `read_image_folder` accepts every directory, so it must be last.
READERS: tuple[Reader, ...] = (read_pack, read_parquet, read_label_files, read_image_folder)


def read_source(path: Path, options: DatasetOptions) -> DatasetSource:
    """Read the dataset at `path` with the first reader that recognizes its format."""
    location = DatasetLocation(path, options)
    for read in READERS:
        if (source := read(location)) is not None:
            return source
    raise ZooError(
        f"{path} is not a dataset: expected a directory or a .csv, .tsv, .txt, .lst or .parquet file. "
        "If it is an archive, unpack it first."
    )
