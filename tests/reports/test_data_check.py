import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.datasets import write_classes, write_dataset, write_image


def test_data_check_reports_every_problem(cli):
    write_dataset("data", train=2, val=1)
    write_classes("data/train", 30, ["red"])
    Image.open("data/train/blue/0.png").save("data/val/blue/leak.bmp")
    shutil.copy("data/train/red/1.png", "data/train/green/duplicate.png")
    Path("data/train/red/empty.jpg").touch()
    Path("data/val/red/phone.heic").touch()
    result = cli("data", "check", "data", "augment.mixup=1", "data.image_size=96", "--json").json
    assert result["counts"] == {"train": {"blue": 2, "green": 3, "red": 31}, "val": {"blue": 2, "green": 1, "red": 1}}
    assert (result["ok"], result["imbalance"]) == (True, 15.5)
    assert (list(result["unreadable"]), list(result["skipped"])) == (
        ["data/train/red/empty.jpg"],
        ["data/val/red/phone.heic"],
    )
    get_paths = lambda kind: [[sample["path"] for sample in group] for group in result[kind]]  # noqa: E731
    assert get_paths("duplicates_across_splits") == [["data/train/blue/0.png", "data/val/blue/leak.bmp"]]
    assert get_paths("duplicates_across_labels") == [["data/train/green/duplicate.png", "data/train/red/1.png"]]
    assert Image.open(result["preview"]).width == 800
    text = cli("data", "check", "data").out
    assert all(word in text for word in ("leak.bmp", "duplicate.png", "empty.jpg", "phone.heic", "data.balanced=true"))


@pytest.mark.parametrize(
    ("corrupt_dataset", "cause"),
    [
        (lambda: write_image("data/val/pink/0.png"), "'pink'"),
        (lambda: [shutil.rmtree(f"data/train/{name}") for name in ("red", "blue")], "one class"),
        (lambda: [Path(f"data/train/red/{index}.jpg").touch() for index in range(4)], "unreadable"),
        (lambda: [path.write_text("") for path in Path("data/val").rglob("*.png")], "val images are unreadable"),
    ],
)
def test_data_check_fails_when_training_would(cli, corrupt_dataset, cause):
    write_dataset("data", train=3, val=1)
    corrupt_dataset()
    outcome = cli.run("data", "check", "data", "--json")
    assert (outcome.status, outcome.json["ok"]) == (2, False)
    assert cause in outcome.err
    assert cause in cli.train_error("data")
