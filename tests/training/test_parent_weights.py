"""What a run takes from its pretrained weights and its teacher, and what it stores about them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import zoo
from tests.datasets import COLORS, write_dataset, write_image
from tests.training.helpers import save_untrained_weights


def test_finetune_config_keeps_the_resizing_and_the_rows_of_known_classes(cli, color_dataset):
    cli.train(color_dataset, "data.resize_mode=pad", out="parent")
    write_dataset("data", {"aqua": "blue"} | {name: name for name in COLORS}, train=2, val=1)
    arguments = "train", "--config", "finetune", "--data", "data", "--out", "run", "model.pretrained=parent"
    cli(*arguments, "train.epochs=1", "optim.lr=1e-9")
    parent, child = zoo.load("parent"), zoo.load("run")
    assert child.preprocess == parent.preprocess
    torch.testing.assert_close(child.model.head.linear.weight[1:], parent.model.head.linear.weight)
    shutil.rmtree("parent")
    cli(*arguments, "train.epochs=2", "optim.lr=1e-9", "--resume")


def test_signed_urls_are_not_stored_and_not_needed_to_resume(cli, color_dataset, trained, server, tmp_path):
    shutil.copy(trained / "best.safetensors", server.directory)
    url = f"{server.url}/best.safetensors?Signature="
    output = cli.train(color_dataset, f"model.pretrained={url}SECRET", f"distil.teacher={url}SECRET")
    assert "SECRET" not in output.out + output.err
    assert not [path for path in Path("run").rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
    (server.directory / "best.safetensors").unlink()
    shutil.rmtree(tmp_path / "cache")
    cli("train", "--out", "run", "--resume", "train.epochs=2")
    cli("train", "--out", "run", "--resume", "train.epochs=3", f"distil.teacher={url}RENEWED")


@pytest.mark.parametrize(
    "change", [{"mean": [float("nan"), 0, 0]}, {"std": [float("inf"), 1, 1]}, {"std": [1e-45] * 3}]
)
def test_weights_with_an_invalid_normalization_are_rejected(cli, trained, change):
    with safe_open(trained / "best.safetensors", "pt") as file:
        metadata = json.loads(file.metadata()["zoo"])
    metadata["preprocess"] |= change
    save_file(load_file(trained / "best.safetensors"), "invalid.safetensors", {"zoo": json.dumps(metadata)})
    assert cli.error("predict", "invalid.safetensors", write_image("image.png"))


def test_weights_with_one_class_are_rejected(cli):
    weights = save_untrained_weights("shufflenet_v2", classes=("daisy",), width=0.5)
    assert "two class names" in cli.error("predict", weights, write_image("image.png"))
