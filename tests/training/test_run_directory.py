import json
from pathlib import Path

import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
from tests.datasets import have_equal_weights, read_metrics


def test_run_directory_contains_config_and_metrics(trained):
    config = yaml.safe_load((trained / "config.yaml").read_text())
    assert (config["data"]["cache_side"], config["optim"]["lr"]) == (64, 0.02)
    rows = read_metrics(trained, "train")
    assert rows[-1]["loss"] < rows[0]["loss"]
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [row["step"] for row in rows]
    assert [event.value for event in events.Scalars("eval/top1")][-1] == 100


def test_stored_config_reproduces_the_run(cli, color_dataset):
    cli.train(color_dataset, "model.name=channelnet_v3", "model.width=0.25", out="first")
    cli("train", "--config", "first/config.yaml", "--out", "second")
    assert have_equal_weights("first", "second")
    rows = read_metrics("second", "train")
    assert (rows[0]["image_size"], rows[-1]["image_size"]) == (16, 32)


def test_previous_run_is_never_overwritten(cli, color_dataset, trained):
    before = {path: path.read_bytes() for path in trained.rglob("*") if path.is_file()}
    assert "previous run" in cli.train_error(color_dataset, out=trained)
    assert before == {path: path.read_bytes() for path in trained.rglob("*") if path.is_file()}


def test_default_run_directories_are_numbered(cli, color_dataset):
    for _ in range(2):
        cli("train", "--data", color_dataset, "data.image_size=16", "train.epochs=1")
    assert sorted(path.name for path in Path("runs").iterdir()) == ["default", "default-2"]


def test_each_start_records_the_library_versions(cli, color_dataset):
    cli.train(color_dataset)
    cli("train", "--out", "run", "--resume", "train.epochs=2")
    rows = [json.loads(line) for line in Path("run/versions.jsonl").read_text().splitlines()]
    assert [(row["step"], row["zoo"], row["torch"]) for row in rows] == [
        (step, zoo.__version__, torch.__version__) for step in (0, 3)
    ]
