"""The built-in datasets. Each is written once to the cache as class directories, and then read like any other path."""

import hashlib
import logging
import shutil
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from zoo.data.sources.shapes import write_shapes
from zoo.download import download_file, get_url_file_name, resolve_mirror_url
from zoo.errors import ZooError, format_truncated_list
from zoo.filesystem import get_cache_directory, write_directory_atomically

logger = logging.getLogger(__name__)

FLOWERS_URL = "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz"
IMAGENETTE_URL = "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz"
IMAGENETTE_MD5 = "3df6f0d01a2c9592104656642f5e78a3"
# Checksums of the decompressed files, because mirrors such as Debian's recompress them.
FASHION_MNIST_MD5 = {
    "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
    "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
    "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
    "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
}


def prepare_builtin_dataset(name: str) -> Path:
    """Download or generate the dataset unless it is cached, and return its directory."""
    if name not in BUILTIN_DATASETS:
        raise ZooError(
            f"The dataset '{name}' does not exist. "
            f"Expected a path or one of: {format_truncated_list(BUILTIN_DATASETS, len(BUILTIN_DATASETS))}."
        )
    directory = get_cache_directory() / "datasets" / name
    if directory.is_dir():
        return directory
    logger.info("Preparing '%s' in %s. This happens once.", name, directory)
    (lock_directory := get_cache_directory() / "locks").mkdir(parents=True, exist_ok=True)
    with FileLock(lock_directory / name):  # All processes of a distributed job call this concurrently.
        if not directory.is_dir():
            with (
                write_directory_atomically(directory) as temporary_directory,
                tempfile.TemporaryDirectory(dir=temporary_directory) as download_directory,
            ):
                BUILTIN_DATASETS[name](temporary_directory, Path(download_directory))
    return directory


def _download_and_extract(url: str, directory: Path, md5: str | None = None) -> None:
    from torchvision.datasets.utils import check_md5, extract_archive  # torchvision is slow to import.

    url, path = resolve_mirror_url(url), directory / get_url_file_name(url)
    hint = f"Try again, or set ZOO_MIRROR to a URL that serves {path.name}."
    download_file(url, path, hint)
    if md5 and not check_md5(path, md5):
        raise ZooError(f"Could not download {url}: MD5 checksum mismatch. {hint}")
    try:
        if not path.name.endswith((".tgz", ".tar.gz")):
            extract_archive(path)
        else:
            with tarfile.open(path) as archive:
                archive.extractall(directory, filter="data")
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise ZooError(f"Could not download {url}: extraction failed ({error}). {hint}") from None


def _prepare_flowers(directory: Path, download_directory: Path) -> None:
    """Drop files with a byte-identical duplicate, sort by SHA-256, and hold out every fifth photo of each class."""
    _download_and_extract(FLOWERS_URL, download_directory)
    photo_directory = download_directory / "flower_photos"
    digests = {path: hashlib.sha256(path.read_bytes()).digest() for path in photo_directory.glob("*/*.jpg")}
    digest_counts = Counter(digests.values())
    class_counts = Counter[str]()
    for path in sorted((path for path in digests if digest_counts[digests[path]] == 1), key=digests.__getitem__):
        name = path.parent.name
        class_counts[name] += 1
        class_directory = directory / ("val" if class_counts[name] % 5 == 0 else "train") / name
        class_directory.mkdir(parents=True, exist_ok=True)
        path.rename(class_directory / path.name)
    shutil.move(photo_directory / "LICENSE.txt", directory)


def _prepare_imagenette(directory: Path, download_directory: Path) -> None:
    _download_and_extract(IMAGENETTE_URL, download_directory, IMAGENETTE_MD5)
    for split in ("train", "val"):
        shutil.move(download_directory / "imagenette2-320" / split, directory)


def _prepare_cifar(class_name: str, directory: Path, download_directory: Path) -> None:
    import torchvision

    cifar = getattr(torchvision.datasets, class_name)
    _download_and_extract(cifar.url, download_directory, cifar.tgz_md5)
    _write_class_directories(partial(cifar, download_directory), directory)


def _prepare_fashion_mnist(directory: Path, download_directory: Path) -> None:
    from torchvision.datasets import FashionMNIST

    raw_directory = download_directory / "FashionMNIST" / "raw"
    for name, md5 in FASHION_MNIST_MD5.items():
        _download_and_extract(f"{FashionMNIST.mirrors[0]}{name}.gz", raw_directory)
        if hashlib.md5((raw_directory / name).read_bytes()).hexdigest() != md5:
            raise ZooError(f"Could not download {name}.gz: MD5 checksum mismatch. Try again, or check ZOO_MIRROR.")
    _write_class_directories(partial(FashionMNIST, download_directory), directory)


def _write_class_directories(open_split: Callable[..., Any], directory: Path) -> None:
    for split in ("train", "test"):
        images = open_split(train=split == "train")
        class_directories = [directory / split / name.replace("/", " or ") for name in images.classes]
        for class_directory in class_directories:
            class_directory.mkdir(parents=True)
        for index, (image, label) in enumerate(tqdm(images, desc=f"Writing {split}", leave=False, disable=None)):
            image.save(class_directories[label] / f"{index:05}.png", compress_level=1)


# Each function takes the output directory and a temporary directory for downloads.
BUILTIN_DATASETS: dict[str, Callable[[Path, Path], None]] = {
    "shapes": lambda directory, _download_directory: write_shapes(directory),
    "flowers": _prepare_flowers,
    "imagenette": _prepare_imagenette,
    "cifar10": partial(_prepare_cifar, "CIFAR10"),
    "cifar100": partial(_prepare_cifar, "CIFAR100"),
    "fashion-mnist": _prepare_fashion_mnist,
}
