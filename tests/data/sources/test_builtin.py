"""Downloads, from a server on loopback that serves small archives in each publisher's format."""

import gzip
import hashlib
import pickle
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from torchvision import datasets

from tests.datasets import write_classes, write_dataset
from zoo.data.dataset import Dataset
from zoo.data.sources import builtin, shapes
from zoo.data.training_split import create_training_split


@pytest.fixture
def mirror(server):
    return server.directory


def compute_md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


def write_archive(directory, archive):
    with tarfile.open(archive, "w:gz") as file:
        file.add(directory)
    return compute_md5(archive)


def write_flowers_archive(mirror):
    for path in write_classes("flower_photos", 11, {"daisy": "red", "roses": "blue"}).glob("*/*.png"):
        path.rename(path.with_suffix(".jpg"))
    shutil.copy("flower_photos/daisy/0.jpg", "flower_photos/roses/duplicate.jpg")
    Path("flower_photos/LICENSE.txt").write_text("Credit")
    write_archive("flower_photos", mirror / "flower_photos.tgz")


def test_flowers_are_split_by_hash_and_fetched_once(mirror):
    write_flowers_archive(mirror)
    data = create_training_split(Dataset("flowers"), 0.2, 0)
    assert (data.train.count_per_class().tolist(), data.val.count_per_class().tolist()) == ([8, 9], [2, 2])
    daisies = [Path(f"flower_photos/daisy/{index}.jpg") for index in range(1, 11)]
    daisies.sort(key=lambda path: hashlib.sha256(path.read_bytes()).hexdigest())
    assert {data.val.get_name(0), data.val.get_name(1)} == {f"daisy/{daisies[index].name}" for index in (4, 9)}
    (mirror / "flower_photos.tgz").unlink()
    assert sorted(path.name for path in Dataset("flowers").root.iterdir()) == ["LICENSE.txt", "train", "val"]


def test_failed_download_leaves_no_files_and_can_be_retried(cli, mirror):
    assert "404" in cli.train_error("flowers")
    write_flowers_archive(mirror)
    archive = mirror / "flower_photos.tgz"
    content = archive.read_bytes()
    archive.write_bytes(content[: len(content) // 2])
    assert "Could not download http://127.0.0.1" in cli.train_error("flowers")
    assert not list(Path("cache/datasets").iterdir())
    archive.write_bytes(content)
    assert "17 train and 4 val" in cli.train("flowers").err


def test_imagenette_is_verified_and_extracted(cli, mirror, monkeypatch):
    write_dataset("imagenette2-320", {"n01440764": "red", "n02102040": "blue"}, train=2, val=1)
    checksum = write_archive("imagenette2-320", mirror / "imagenette2-320.tgz")
    assert "checksum mismatch" in cli.train_error("imagenette")
    monkeypatch.setattr(builtin, "IMAGENETTE_MD5", checksum)
    assert Dataset("imagenette").load_split("val").classes == ("tench", "English springer")


@pytest.mark.parametrize(("name", "label_key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar_converts_to_class_directories(mirror, monkeypatch, name, label_key):
    cifar = getattr(datasets, name.upper())
    (directory := Path(cifar.base_folder)).mkdir()
    images = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype=np.uint8)
    contents = {"data": images.reshape(2, -1), label_key: [0, 1], cifar.meta["key"]: ["zebra", "ant"]}
    for file in ("train", "test", cifar.meta["filename"]):
        (directory / file).write_bytes(pickle.dumps(contents))
    monkeypatch.setattr(cifar, "train_list", [["train", compute_md5(directory / "train")]])
    monkeypatch.setattr(cifar, "test_list", [["test", compute_md5(directory / "test")]])
    monkeypatch.setitem(cifar.meta, "md5", compute_md5(directory / "train"))
    monkeypatch.setattr(cifar, "tgz_md5", write_archive(directory, mirror / cifar.filename))
    test = Dataset(name).load_split("test")
    assert test.classes[test.labels[0]] == "ant"
    assert (test.load_image(0).numpy() == images[1]).all()


def test_fashion_mnist_is_verified_and_converted(cli, mirror, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(10, 28, 28), dtype=np.uint8)
    contents = {
        "images": struct.pack(">4I", 2051, 10, 28, 28) + images.tobytes(),
        "labels": struct.pack(">2I", 2049, 10) + bytes(range(10)),
    }
    files = {name: contents[name.split("-")[1]] for name in builtin.FASHION_MNIST_MD5}
    for name, content in files.items():
        (mirror / f"{name}.gz").write_bytes(gzip.compress(content))
    assert "checksum mismatch" in cli.train_error("fashion-mnist")
    monkeypatch.setattr(builtin, "FASHION_MNIST_MD5", {name: hashlib.md5(files[name]).hexdigest() for name in files})
    dataset = Dataset("fashion-mnist")
    train = dataset.load_split("train")
    assert dataset.split_names == ["train", "test"]
    assert (train.load_image(train.classes.index("T-shirt or top")).numpy() == images[0]).all()


def test_existing_path_takes_precedence_over_builtin_name():
    write_classes("flowers", 1)
    assert Dataset("flowers").load_split("all").classes == ("blue", "green", "red")


def test_shapes_are_generated_without_a_download(monkeypatch):
    monkeypatch.setattr(shapes, "IMAGES_PER_CLASS", {"train": 2, "val": 1})
    data = create_training_split(Dataset("shapes"), 0.2, 0)
    assert data.train.classes == ("circle", "cross", "square", "star", "triangle")
    assert (len(data.train), len(data.val), data.val.load_image(0).shape) == (10, 5, (3, 64, 64))
