"""Reader precedence and the contract between readers and `Dataset`."""

from pathlib import Path

import pytest

from tests.datasets import write_classes, write_dataset, write_image
from zoo import ZooError
from zoo.data.dataset import Dataset
from zoo.data.samples import FileStore, Samples
from zoo.data.sources import registry
from zoo.data.sources.source import DatasetSource
from zoo.data.training_split import create_training_split


def read_file_name_prefixes(location):
    """A format in which `cat.1.png` has the label `cat`."""
    if not (location.path / "PREFIXES").exists():
        return None
    names = sorted(path.name for path in location.path.glob("*.png"))
    labels = [name.partition(".")[0] for name in names]
    return DatasetSource({"train": lambda: Samples.from_class_names(FileStore(location.path, names), labels)})


def test_registered_reader_adds_a_format(monkeypatch):
    monkeypatch.setattr(registry, "READERS", (read_file_name_prefixes, *registry.READERS))
    for name in ("cat.1", "cat.2", "dog.1", "dog.2"):
        write_image(f"pets/{name}.png")
    Path("pets/PREFIXES").touch()
    data = create_training_split(Dataset("pets"), 0.5, 0)
    assert (data.train.classes, data.val.labels.tolist()) == (("cat", "dog"), [0, 1])
    assert Dataset(write_classes("colors", 1)).load_split("all").classes == ("blue", "green", "red")


def test_splits_are_loaded_lazily():
    write_dataset("data", train=1, val=1)
    write_image("data/test/unlabelled.png")
    dataset = Dataset("data")
    assert (dataset.split_names, len(dataset.load_split("val"))) == (["train", "val", "test"], 3)
    with pytest.raises(ZooError, match="no labels"):
        dataset.load_split("test")
