"""Files beside class directories that cannot be parsed as label files."""

from pathlib import Path

import pytest

from tests.datasets import count_split_samples, write_image
from zoo.errors import ZooError


def write_class_directories(directory):
    for name in ("a/1.png", "b/2.png"):
        write_image(f"{directory}/{name}", size=(2, 2))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "path,label,split,note\na/1.png,a,train,café\nb/2.png,b,test,".encode("cp1252")),
        ("info.txt", "path\tis_test\na/1.png\t0\nb/2.png\t1".encode("utf-16")),
        ("info.csv", b"Title\npath,breed,age,split\na/1.png,a,3,train\nb/2.png,b,4,test"),
        ("info.csv", b"path,split\nold/a/1.png,train\nold/b/2.png,val"),
        ("test.txt", b"old/a/1.png\nold/b/2.png"),
    ],
)
def test_unparsable_split_assignment_is_an_error(name, content):
    write_class_directories("data")
    Path("data", name).write_bytes(content)
    with pytest.raises(ZooError, match="would train on them"):
        count_split_samples("data")


@pytest.mark.parametrize(
    "content",
    [
        "",
        "epoch,phase,loss\n1,train,0.5\n2,val,0.6",
        "path,author,license\na/1.png,José,CC0\nb/2.png,Ann,MIT",
        "path,split\nother/x.png,train\nother/y.png,test",
    ],
)
def test_unrelated_file_is_ignored(content):
    write_class_directories("data")
    Path("data/info.csv").write_text(content, encoding="cp1252")
    assert count_split_samples("data") == {"all": 2}


def test_split_directories_replace_an_unparsable_split_column():
    write_class_directories("data/train")
    write_class_directories("data/test")
    Path("data/info.csv").write_text("path,split\nold/a/1.png,train\nold/b/2.png,test")
    assert count_split_samples("data") == {"train": 2, "test": 2}
