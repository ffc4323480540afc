import os
import sys
from pathlib import Path

import pytest
import torch

from tests.datasets import write_classes, write_image
from tests.test_stored_formats import FIXTURES
from zoo.inference.classifier import Classifier
from zoo.training.step import TrainStep
from zoo.weights import load_weights, save_weights

WEIGHTS, IMAGES = FIXTURES / "model.safetensors", FIXTURES / "images"
CONTROL_NAME = "a\x1b[2J\x9b\x07\u202eb"


@pytest.mark.skipif(os.name != "posix", reason="file names with control characters")
def test_control_characters_in_names_are_escaped(cli):
    model, metadata = load_weights(WEIGHTS)
    save_weights(Path("weights"), model, metadata.model_copy(update={"classes": (CONTROL_NAME, "green", "red")}))
    write_classes("data", 2, {CONTROL_NAME: "blue", "red": "red"})
    write_image("data/red/two\nlines\r.png")
    Path(f"data/red/{CONTROL_NAME}.png").touch()
    for arguments in (
        ("predict", "weights", "data"),
        ("info", "weights"),
        ("data", "check", "data"),
        ("eval", WEIGHTS, "--data", "data"),
        ("download", "name", CONTROL_NAME),
    ):
        result = cli.run(*arguments)
        assert (result.out + result.err).replace("\n", "").isprintable()
        assert r"\x9b\x07\u202eb" in result.out + result.err
    assert len(cli("predict", "weights", "data").out.splitlines()) == 5
    assert CONTROL_NAME in cli("info", "weights", "--json").json["classes"]


def test_files_are_written_after_the_pipe_reader_exits(cli, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w", buffering=1) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        cli("predict", WEIGHTS, IMAGES, "--csv", "predictions.csv")
    assert len(Path("predictions.csv").read_bytes().splitlines()) == 1 + len(list(IMAGES.glob("*/*.png")))


def raise_cuda_error(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    "allocate",
    [lambda *_: torch.empty(2**60, dtype=torch.uint8), lambda *_: bytearray(2**60), raise_cuda_error],
    ids=["torch", "python", "cuda"],
)
def test_out_of_memory_names_the_setting_to_lower(cli, monkeypatch, allocate):
    monkeypatch.setattr(Classifier, "predict_logits", allocate)
    monkeypatch.setattr(TrainStep, "__init__", lambda *_, **__: allocate())
    assert "Out of memory. Lower --batch-size." in cli.error("-q", "predict", WEIGHTS, IMAGES / "red/0.png")
    assert "lower train.batch_size" in cli.train_error(IMAGES)


def test_predict_prints_the_top_classes_as_text(cli):
    arguments = "predict", WEIGHTS, IMAGES / "red/0.png"
    expected = [entry["label"] for entry in cli(*arguments, "--json").json["top"]]
    assert cli(*arguments, "--top", 3).out.split("  ")[1::2] == expected
    assert cli(*arguments).out.split("  ")[1::2] == expected[:1]


def test_info_describes_an_export_and_export_rejects_one(cli):
    path = FIXTURES / "model.onnx"
    properties = cli("info", path, "--json").json
    assert (properties["format"], properties["classes"]) == ("onnx", ["blue", "green", "red"])
    assert "is an export (onnx)" in cli.error("export", path, "--format", "pt2", "--out", "model.pt2")


def test_data_check_works_with_an_unwritable_cache(cli, monkeypatch, tmp_path):
    Path("cache").write_text("not a directory")  # Permissions would not restrict a superuser.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = cli("data", "check", IMAGES, "data.image_size=16", "train.batch_size=4", "--json").json
    assert Path(result["preview"]).is_file()
