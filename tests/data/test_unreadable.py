"""The limit on unreadable val images."""

from pathlib import Path

import pytest

import zoo
from tests.datasets import TINY_RUN_OVERRIDES, write_dataset


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b""), lambda path: path.rename(path.with_suffix(".heic"))]
)
def test_val_images_have_the_limit_of_training_images(cli, trained, damage):
    write_dataset("data", train=2, val=4)
    paths = sorted(Path("data/val/red").iterdir())
    for path in paths[:3]:
        damage(path)
    result = cli("eval", trained, "--data", "data", "--json").json
    assert (result["images"], result["unreadable"]) == (9, 3)
    damage(paths[3])
    assert "4 of the 12 images to score are unreadable" in cli.error("eval", trained, "--data", "data")
    assert "4 of the 12 val images are unreadable" in cli.train_error("data")
    assert not Path("run").exists()


def test_raw_file_beside_its_jpeg_is_not_unreadable(cli, trained):
    for path in list(write_dataset("data", val=4).rglob("*.png")):
        path.with_suffix(".cr2").touch()
    assert cli("eval", trained, "--data", "data", "--json").json["unreadable"] == 0


def test_val_file_deleted_between_validations_stops_the_run(cli):
    write_dataset("data", train=4, val=4)
    path, overrides = Path("data/val/red/0.png"), (*TINY_RUN_OVERRIDES[:3], "train.epochs=2", "train.eval_every=1")
    with pytest.raises(zoo.ZooError, match=r"0\.png.*cannot be compared"):
        zoo.train(None, "data", "run", overrides=overrides, on_evaluation=lambda score: path.rename("moved.png"))
    Path("moved.png").rename(path)
    assert cli("train", "--out", "run", "--resume", "--json").json["last"]["images"] == 12
