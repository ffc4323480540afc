"""Each variant of a label file gives the expected labels, or an error that names the cause."""

from pathlib import Path

import pytest

from tests.datasets import write_image
from zoo import ZooError
from zoo.data.dataset import Dataset

EXPECTED_LABELS = {"p/a b.png": "crème", "p/c.png": "sea lion"}


@pytest.fixture(autouse=True)
def image_files(isolated):
    for name in EXPECTED_LABELS:
        write_image(name)


def read_labels(content, name="labels.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    samples = Dataset(name).load_split("all")
    return {samples.get_location(index): samples.classes[label] for index, label in enumerate(samples.labels)}


@pytest.mark.parametrize(
    "text",
    [
        "path,label\np/a b.png,crème\np/c.png,sea lion\n",
        "\ufeffPath;LABEL\r\np/a b.png;crème\r\n\r\n;\r\np/c.png;sea lion",
        "path\tlabel\rp/a b.png\tcrème\rp/c.png\tsea lion\r",
        'sep=,\n"File Name", "Class"\n"p/a b.png", "crème"\n p/c.png , sea lion \n',
        "My photos,,\nExported 2026,,\n,,\nlabel,path,\ncrème,p\\a b.png,\nsea lion,.\\p\\c.png,\n",
        ',id,photo,class_id,class_name,note\n0,7,p/a b.png,1,crème,"x, y"\n1,8,p/c.png,0,sea lion\n',
        "p/a b.png,crème\np/c.png,sea lion\n",
        "Bild;Klasse\np/a b.png;crème\np/c.png;sea lion\n",
        "p/a b.png crème\n\np/c.png   sea lion\n",
        "path label\np/a b.png crème\np/c.png sea lion\n",
        "id,breed\na b.png,crème\nc,sea lion\n",
        ",id,filename,species\n0,7,p/a b.png,crème\n1,8,p/c.png,sea lion\n",
        "id,label\na b,crème\nc,sea lion\n",
        "path,label\np/c.png,sea lion\npath,label\np/a b.png,cre\u0300me\np/c.png,sea lion\n",
    ],
)
def test_file_variants_give_the_same_labels(text):
    assert read_labels(text) == EXPECTED_LABELS


def test_label_may_contain_a_comma_with_other_delimiters():
    assert read_labels("p/c.png;tench, Tinca\np/a b.png;x, y\n")["p/c.png"] == "tench, Tinca"
    assert read_labels("p/c.png tench, Tinca\np/a b.png x\n", "list.txt")["p/c.png"] == "tench, Tinca"


def test_labels_are_parsed_as_strings():
    assert list(read_labels("path,label\np/a b.png,NA\np/c.png,007\n").values()) == ["NA", "007"]
    assert list(read_labels("path,label\np/a b.png,1.0\np/c.png,2\n").values()) == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\np/c.png,crème".encode("cp1252"), "not UTF-8"),
        ("path,label\np/c.png,a".encode("utf-16"), "not UTF-8"),
        ("path,label\np/c.png,a\np/a b.png,\n", "csv:3: the label is empty"),
        ("path,label\np/c.png,a\n,b\n", "csv:3: the path is empty"),
        ("path,label\np/c.png,a,b\n", "csv:2: expected 2 fields, got 3"),
        ("path,label\np/c.png,a\np/c.png,b\n", "two labels: 'a' .*csv:2. and 'b' .*csv:3"),
        ("path,label\np/c.png,Cat\np/a b.png,cat\n", "differ only in case"),
        ('path,label\np/c.png,"a\np/a b.png,b\n', "unmatched quote"),
        ("path,label,category\np/c.png,a,x\np/a b.png,b,x\n", "several label columns"),
        ("path,label,split\np/c.png,a,train\np/a b.png,b,tarin\n", "csv:3: .* split, got 'tarin'"),
        ("path,color,size\np/c.png,a,3\n", "'path' and 'label'"),
        ("path,label\nq/c.png,a\n", "csv:2: 'q/c.png' is not in"),
        ("path,label\n", "no rows"),
        ('path,label,note\np/c.png,a,"blurry\np/a b.png,b,\n', "unmatched quote"),
        ("path,label\np/c.png,a\np/a b.png,#N/A\n", "expected one class name"),
        ("p/c.png 1 7\n", "expected one class name"),
        ("p/c.png,\np/a b.png,b\n", "csv:1: the label is empty"),
    ],
)
def test_invalid_file_error_names_the_cause(content, message):
    with pytest.raises(ZooError, match=message):
        read_labels(content)


def test_missing_listed_file_counts_as_unreadable(cli, trained):
    read_labels("path,label\np/c.png,red\np/gone.png,red\np/d.png,red\n")
    write_image("p/d.png")
    outcome = cli("eval", trained, "--data", "labels.csv", "--json")
    assert (outcome.json["images"], outcome.json["unreadable"]) == (2, 1)
    assert "gone.png: No such file" in outcome.err
