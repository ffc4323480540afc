"""Class directories give the expected label for each image, or an error that names the cause."""

import os
import unicodedata
from pathlib import Path

import pytest

import zoo
from tests.datasets import count_split_samples, write_classes, write_dataset, write_image, write_lines
from zoo.data.class_names import load_imagenet_classes
from zoo.data.dataset import Dataset
from zoo.data.training_split import create_training_split
from zoo.weights import load_weights, save_weights


def test_val_may_lack_a_class_or_have_it_empty(cli, score):
    write_classes("data/train", 2)
    write_classes("data/val", 2, ["blue", "red"])
    assert score("data") == (4, 100)
    Path("data/val/green").mkdir()
    Path("data/val/aardvark").mkdir()
    assert score("data") == score("data/val") == (4, 100)
    data = create_training_split(Dataset("data"), 0.2, 0)
    assert (data.val.classes, data.val.labels.tolist()) == (("blue", "green", "red"), [0, 0, 2, 2])


def test_unknown_val_class_is_named_in_the_error(cli, trained):
    write_dataset("data", train=2, val=1)
    write_image("data/val/Reds/0.png")
    for message in (cli.train_error("data"), cli.error("eval", trained, "--data", "data")):
        assert "'Reds'" in message
        assert "Did you mean 'red'?" in message
    assert not Path("run").exists()


def test_wordnet_ids_map_to_imagenet_indices(cli, score, trained):
    model, metadata = load_weights(trained)
    imagenet = metadata.model_copy(update={"classes": tuple(load_imagenet_classes().values())})
    imagenet_model, state = imagenet.build_model(), model.state_dict()
    for name, fill in (("head.linear.weight", 0), ("head.linear.bias", -50)):
        state[name], rows = imagenet_model.state_dict()[name].fill_(fill), state[name]
        state[name][[0, 217, 701]] = rows
    imagenet_model.load_state_dict(state)
    save_weights(Path("in1k.safetensors"), imagenet_model, imagenet)
    write_classes("nette/val", 2, {"n01440764": "blue", "n02102040": "green", "n03888257": "red"})
    assert score("nette", weights="in1k.safetensors") == (6, 100)
    assert cli("predict", "in1k.safetensors", "nette/val/n01440764/0.png", "--json").json["label"] == "tench"

    write_image("in1k/val/ILSVRC2012_val_00000001.JPEG", "red")
    write_image("in1k/val/ILSVRC2012_val_00000002.JPEG", "blue")
    write_lines("in1k/val.txt", ["ILSVRC2012_val_00000001.JPEG 701", "ILSVRC2012_val_00000002.JPEG 0"])
    assert score("in1k/val", weights="in1k.safetensors") == (2, 100)


def test_hidden_and_system_files_are_ignored(score):
    write_dataset("data", train=2, val=2)
    for directory in map(Path, ("data", "data/train", "data/val", "data/val/red", "data/val/red/deeper")):
        for name in (".ipynb_checkpoints/0-checkpoint.png", "__MACOSX/red/0.png", "._0.png", "@eaDir/0.png/t.jpg"):
            write_image(directory / name, "green")
        (directory / "Thumbs.db").write_bytes(b"\xd0\xcf")
        (directory / "notes.txt").write_text("Remember to retake\nred/0.png sometime\n")
        (directory / "docs").mkdir()
    assert score("data") == (6, 100)
    assert Dataset("data").load_split("train").classes == ("blue", "green", "red")


@pytest.mark.parametrize(
    ("train", "val"), [("train", "valid"), ("Train", "Val"), ("TRAINING", "validation"), ("training_set", "val_images")]
)
def test_split_directory_names_are_recognized(score, train, val):
    write_dataset("data", **{train: 3, val: 2, "test": 1})
    assert score("data") == (6, 100)
    assert score("data", "--split", "test") == (3, 100)
    assert len(create_training_split(Dataset("data"), 0.2, 0).train) == 9


def test_class_may_be_named_train():
    write_classes("vehicles", 2, {"bus": "red", "train": "blue", "test tube": "green"})
    assert create_training_split(Dataset("vehicles"), 0.2, 0).train.classes == ("bus", "test tube", "train")


def test_ambiguous_split_directories_are_rejected(cli):
    write_dataset("twice", train=1, val=1, valid=1)
    assert "both the val split" in cli.train_error("twice")
    write_dataset("unsure", train=1, holdout=1)
    assert "a split or a class" in cli.train_error("unsure")


def test_split_directories_are_never_classes(cli):
    write_dataset("pets", pets_train=2, PetsVal=1)
    write_dataset("wrapped", **{"seg_train/seg_train": 2, "seg_test/seg_test": 1})
    assert (count_split_samples("pets"), count_split_samples("wrapped")) == (
        {"train": 6, "val": 3},
        {"train": 6, "test": 3},
    )
    write_dataset("download/dataset", train=1, val=1)
    write_image("download/docs/logo.png")
    assert "download/dataset contains split directories" in cli.train_error("download")


def test_zoo_output_files_are_not_indexed(cli, trained, monkeypatch):
    monkeypatch.chdir(write_classes("data", 3))
    cli("data", "check", ".")
    cli("predict", trained, ".", "--heatmaps", "maps", "--csv", "predicted.csv")
    cli("eval", trained, "--data", ".", "--report", ".")
    assert count_split_samples(".") == {"all": 9}
    assert "exists" in cli.error("data", "check", ".", "--preview", "red/0.png")


def test_unusual_class_names_are_preserved_in_predictions(cli):
    names = ["1", "2", "10", "<b>", "crème brûlée", "猫"]
    write_classes("data/train", 2, dict.fromkeys(names, "red"))
    write_classes("data/val", 1, dict.fromkeys((unicodedata.normalize("NFD", name) for name in names), "red"))
    write_image(os.fsdecode(b"data/val/1/latin\xe9.png"))
    cli.train("data")
    assert zoo.load("run").classes == names
    assert {entry["label"] for entry in cli("predict", "run", "data/val/2", "--json", "--top", 6).json["top"]} == {
        *names
    }
    assert cli("eval", "run", "--data", "data", "--json", "--report", "report").json["images"] == 7


def test_nested_directories_and_symlinks_are_indexed_once(score):
    write_classes("data/val", 1, ["blue", "red"])
    write_image("data/val/red/2024/june/a.png")
    Path("data/val/green").symlink_to(write_classes("elsewhere", 1, ["green"]).absolute() / "green")
    Path("data/val/red/link.png").symlink_to("0.png")
    loops = {"red/self": ".", "red/up": "..", "red/top": "../../..", "red/other": "../blue", "blue/knot": "knot"}
    for link, target in loops.items():
        Path("data/val", link).symlink_to(target)
    assert score("data") == (5, 100)


def test_supported_suffixes_are_read_and_unsupported_ones_reported(cli, trained):
    formats = {
        "JPEG": "JPG JPEG jpe jfif pjpeg",
        "PNG": "PNG apng",
        "WEBP": "webp",
        "BMP": "bmp dib",
        "TIFF": "tif TIFF",
    }
    for format, suffixes in formats.items():
        for suffix in suffixes.split():
            write_image(f"data/red/a.{suffix}", format=format)
    Path("data/red/phone.HEIC").touch()
    write_image("data/loose.png")
    write_image("data/red/download.jpg?w=640", format="JPEG")
    outcome = cli("eval", trained, "--data", "data", "--json")
    assert (outcome.json["images"], outcome.json["top1"]) == (13, 100)
    assert "Skipped 1 path(s) (unsupported image format" in outcome.err
    assert "phone.HEIC" in outcome.err
    assert "loose.png" in outcome.err


def test_invalid_datasets_are_rejected_before_training(cli):
    write_classes("single", 3, ["red"])
    Path("empty/a").mkdir(parents=True)
    Path("photos.zip").touch()
    assert "one class, 'red'" in cli.train_error("single")
    assert "no images" in cli.train_error("empty")
    assert "'typo' does not exist" in cli.train_error("typo")
    assert "unpack" in cli.train_error("photos.zip")
    assert not Path("run").exists()
