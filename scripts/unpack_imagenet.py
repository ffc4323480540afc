"""Extract ImageNet's archives to class directories: python -m scripts.unpack_imagenet ARCHIVES OUT

ARCHIVES holds ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz, and is not
modified. Reading the devkit's class table needs scipy.
"""

import io
import shutil
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from scipy.io import loadmat
from tqdm import tqdm

from zoo.filesystem import write_directory_atomically


def iterate_files(archive: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield each regular file's base name and contents."""
    for member in archive:
        if member.isfile() and (file := archive.extractfile(member)):
            yield Path(member.name).name, file


def read_val_classes(devkit: Path) -> list[str]:
    """The WordNet id of each val image, in order. The devkit's class ids are not in WordNet id order."""
    with tarfile.open(devkit) as archive:
        files = {name: file.read() for name, file in iterate_files(archive)}
    synsets = loadmat(io.BytesIO(files["meta.mat"]), squeeze_me=True)["synsets"]
    ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return [ids[int(number)] for number in files["ILSVRC2012_validation_ground_truth.txt"].split()]


def save_file(file: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as target:
        shutil.copyfileobj(file, target)


def unpack_archives(archive_directory: Path, output_directory: Path) -> None:
    classes = read_val_classes(archive_directory / "ILSVRC2012_devkit_t12.tar.gz")
    with (
        tarfile.open(archive_directory / "ILSVRC2012_img_val.tar") as val,
        tarfile.open(archive_directory / "ILSVRC2012_img_train.tar") as train,
        write_directory_atomically(output_directory) as temporary_directory,
    ):
        for name, file in tqdm(iterate_files(val), "val", len(classes)):
            save_file(file, temporary_directory / "val" / classes[int(Path(name).stem.rpartition("_")[2]) - 1] / name)
        for class_archive, class_file in tqdm(iterate_files(train), "train", len(set(classes))):
            with tarfile.open(fileobj=class_file) as images:
                for name, file in iterate_files(images):
                    save_file(file, temporary_directory / "train" / Path(class_archive).stem / name)


if __name__ == "__main__":
    if len(sys.argv) != 3 or Path(sys.argv[2]).exists():
        sys.exit(f"{__doc__}\nOUT must not exist yet.")
    unpack_archives(Path(sys.argv[1]), Path(sys.argv[2]))
