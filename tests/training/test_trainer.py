"""Whole training runs through the CLI."""

import math
from pathlib import Path

import pytest
import torch

import zoo
from tests.datasets import (
    ALL_FEATURE_OVERRIDES,
    STABLE_ACCURACY_OVERRIDES,
    have_equal_weights,
    read_metrics,
    write_classes,
    write_dataset,
    write_image,
)


@pytest.mark.parametrize("name", zoo.list_models())
def test_every_model_learns_and_eval_reproduces_its_score(cli, color_dataset, name):
    stdout = cli.train(
        color_dataset, *STABLE_ACCURACY_OVERRIDES, f"model.name={name}", "train.epochs=8", "train.eval_every=8"
    ).out
    assert f"zoo eval run --data {color_dataset}" in stdout
    score = cli("eval", "run/last.safetensors", "--data", color_dataset, "--json", "--device", "cpu").json
    assert score["top1"] > 90
    assert score.items() <= read_metrics("run", "eval")[-1].items()


def test_best_weights_are_from_the_best_epoch(cli, color_dataset):
    cli.train(color_dataset, "train.epochs=4", "train.eval_every=1", "train.ema_decay=0.9")
    best = max(read_metrics("run", "eval"), key=lambda row: (row["top1"], -row["loss"]))
    assert cli("eval", "run", "--data", color_dataset, "--json", "--device", "cpu").json.items() <= best.items()


def test_weights_depend_only_on_the_seed(cli, color_dataset):
    cli.train(color_dataset, *ALL_FEATURE_OVERRIDES, "data.workers=0", out="first")
    torch.manual_seed(123)
    cli.train(color_dataset, *ALL_FEATURE_OVERRIDES, "data.workers=2", "train.eval_every=1", out="second")
    cli.train(color_dataset, *ALL_FEATURE_OVERRIDES, "seed=1", out="reseeded")
    assert have_equal_weights("first", "second")
    assert not have_equal_weights("first", "reseeded")


@pytest.mark.parametrize(
    "overrides",
    [
        "optim.name=sgd optim.nesterov=true optim.schedule=step optim.milestones=[7]",
        "optim.name=adamw optim.schedule=cosine precision=fp32",
        "train.accumulation=2 train.bn_images=0 data.interpolation=bicubic train.epochs=12",
    ],
)
def test_other_recipes_learn(cli, color_dataset, overrides):
    cli.train(color_dataset, *STABLE_ACCURACY_OVERRIDES, "train.epochs=10", "train.eval_every=99", *overrides.split())
    assert read_metrics("run", "eval")[-1]["top1"] > 90


def test_ema_of_a_short_run_is_not_the_initial_weights(cli, color_dataset):
    cli.train(
        color_dataset, *STABLE_ACCURACY_OVERRIDES, "train.epochs=10", "train.eval_every=10", "train.ema_decay=0.9999"
    )
    assert read_metrics("run", "eval")[-1]["top1"] == 100


@pytest.mark.parametrize(
    ("overrides", "message", "peak"),
    [
        ("optim.name=sgd optim.lr=0.5 optim.lr_batch_size=1024", "0.007812 = 0.5 × 16 / 1024", 0.5 / 64),
        ("optim.name=muon", "0.01 = 0.02 × sqrt(16 / 64)", 0.01),
        ("optim.lr=3e-3", "at learning rate 0.003\n", 0.003),
    ],
)
def test_learning_rate_scales_with_batch_size_and_is_logged(cli, color_dataset, overrides, message, peak):
    assert message in cli.train(color_dataset, "optim.warmup_epochs=0", *overrides.split()).err
    assert math.isclose(read_metrics("run", "train")[0]["lr"], peak)


def test_divergence_stops_the_run_with_advice(cli, color_dataset):
    assert "Lower optim.lr" in cli.train_error(color_dataset, "optim.name=sgd", "optim.lr=1e30", "train.epochs=3")
    assert not Path("run/last.safetensors").exists()


def test_run_stops_early_after_patience_epochs(cli, color_dataset):
    outcome = cli.train(color_dataset, "train.epochs=50", "train.patience=2", "optim.lr=1e-30", "train.start_scale=1")
    assert "Stopping early" in outcome.err
    assert [row["epoch"] for row in read_metrics("run", "eval")] == [2, 4]


@pytest.mark.parametrize(("red_count", "blue_count", "batch_size"), [(3, 2, 64), (5, 4, 8), (2, 1, 2)])
def test_tiny_datasets_train(cli, red_count, blue_count, batch_size):
    write_classes("data/train", red_count, ["red"])
    write_classes("data/train", blue_count, ["blue"])
    write_classes("data/val", 1, ["red", "blue"])
    cli.train("data", f"train.batch_size={batch_size}", "train.epochs=2")
    assert read_metrics("run", "train")[-1]["step"] >= 2
    assert read_metrics("run", "eval")[-1]["top5"] is None


def test_five_unsplit_images_train(cli):
    write_classes("data", 2, ["red", "blue"])
    write_image("data/red/extra.png")
    assert "3 train and 2 val" in cli.train("data", "train.batch_size=64", "train.accumulation=4").err


def test_unreadable_images_are_logged_once_and_skipped(cli):
    write_dataset("data", train=6, val=2)
    content = write_image("content.jpg", size=(200, 200)).read_bytes()
    Path("data/train/red/half.jpg").write_bytes(content[: len(content) // 2])
    Path("data/train/blue/empty.png").touch()
    Path("data/val/blue/void.png").touch()
    log = cli.train("data", "train.epochs=3", "train.eval_every=1", "data.workers=2").err
    assert [log.count(name) for name in ("half.jpg", "empty.png", "void.png")] == [1, 1, 1]
    outcome = cli("eval", "run", "--data", "data", "--json")
    assert (outcome.json["images"], outcome.json["unreadable"]) == (6, 1)
    assert "void.png" in outcome.err


def test_too_many_unreadable_images_stop_the_run(cli):
    write_dataset("data", train=6, val=1)
    for index in range(4):
        Path(f"data/train/red/bad{index}.jpg").touch()
    assert "4 of the 22 training images are unreadable" in cli.train_error("data")
