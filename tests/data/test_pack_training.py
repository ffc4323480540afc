"""Training and evaluation on packs, which must not change a score."""

import json
import os
import shutil
from pathlib import Path

import torch

from tests.datasets import read_metrics, write_classes, write_dataset, write_image
from tests.training.helpers import create_components, load_first_batch
from zoo.data import pack_writer
from zoo.data.dataset import Dataset


def test_pack_trains_and_gives_the_same_scores(cli, trained):
    write_dataset("data", train=6, val=2, test=1)
    Path("data/val/red/broken.png").write_text("no")
    write_image("data/train/red/tiny.png", size=(9, 9))
    cli("data", "pack", "data", "--out", "pack", "--side", 32)
    for options in ([], ["--split", "test"]):
        unpacked, packed = (cli("eval", trained, "--data", data, "--json", *options).json for data in ("data", "pack"))
        assert unpacked == packed
    train = Dataset("pack").load_split("train")
    assert (train.load_image(0).shape, train.read_bytes(0)[:2]) == ((3, 32, 36), b"\xff\xd8")
    assert train.read_bytes(18) == Path("data/train/red/tiny.png").read_bytes()
    cli.train("pack", "data.workers=1", "data.cache=false")
    assert read_metrics("run", "eval")[-1]["images"] == 6
    batch = load_first_batch(create_components("default", "pack", ["data.cache=false"]).loader, 32)
    strongest_channel = batch.images.float().mean((2, 3)).argmax(1)
    assert torch.equal(strongest_channel, 2 - batch.labels)  # blue, green and red
    assert cli("data", "check", "pack", "--json").json["counts"]["val"]["red"] == 3


def test_pack_of_unsplit_data_keeps_the_held_out_images(cli):
    write_classes("data", 30)
    cli("data", "pack", "data", "--out", "pack", "--side", 32)
    for source in ("data", "pack"):
        cli.train(source, out=f"on_{source}")
        unpacked, packed = (cli("eval", f"on_{source}", "--data", data, "--json").json for data in ("data", "pack"))
        assert unpacked == packed
        assert unpacked["images"] == 18
    cli.train("data", "data.split_seed=1")
    result = cli("eval", "run", "--data", "pack", "--json").json
    assert (result["images"], result["overlap"]) == (3, 15)


def test_interrupted_packing_leaves_no_files(cli, color_dataset, monkeypatch):
    def fail_on_val(samples, side, index):
        if side is None:
            raise OSError(28, "No space left on device")
        return b""

    monkeypatch.setattr(pack_writer, "_encode_image", fail_on_val)
    assert "No space left" in cli.error("data", "pack", color_dataset, "--out", "packs/pack")
    assert not list(Path("packs").iterdir())


def test_incomplete_newer_and_existing_packs_are_rejected(cli, color_dataset):
    cli("data", "pack", color_dataset, "--out", "pack")
    assert "exists" in cli.error("data", "pack", color_dataset, "--out", "pack")
    for name in ("cut", "short", "newer"):
        shutil.copytree("pack", name)
    os.truncate("cut/train.arrow", 5000)
    Path("short/val.arrow").unlink()
    manifest = Path("newer/zoo-pack.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "train.arrow is missing, truncated" in cli.train_error("cut")
    assert "val.arrow is missing" in cli.train_error("short")
    assert "Upgrade zoo" in cli.train_error("newer")
