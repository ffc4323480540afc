"""The automatic holdout split."""

import shutil
from pathlib import Path

import numpy as np

from tests.datasets import read_metrics, write_classes, write_dataset, write_image
from zoo.data.dataset import Dataset
from zoo.data.holdout import select_held_out
from zoo.data.training_split import create_training_split


def test_validation_never_uses_the_test_split(cli):
    write_dataset("data", train=5, test=4)
    write_image("data/test/unlabelled.png")
    cli.train("data")
    assert read_metrics("run", "eval")[-1]["images"] == 3


def test_holdout_split_is_stratified_and_seeded():
    write_classes("data", 20, ["red"])
    write_classes("data", 10, ["blue"])
    write_classes("data", 1, ["green"])
    first, repeated, other = (create_training_split(Dataset("data"), 0.2, seed) for seed in (0, 0, 1))
    assert (first.train.count_per_class().tolist(), first.val.count_per_class().tolist()) == ([8, 1, 16], [2, 0, 4])
    assert not set(first.train.rows) & set(first.val.rows)
    assert first.val.rows.tolist() == repeated.val.rows.tolist() != other.val.rows.tolist()


def test_group_far_above_the_target_stays_in_train():
    samples = Dataset(write_classes("data", 20, ["red"])).load_split("all")
    for groups, expected_count in ((np.arange(20).clip(max=4), 4), (np.arange(20) // 11, 9)):
        assert {select_held_out(samples, groups, 0.2, seed).sum() for seed in range(5)} == {expected_count}


def test_eval_selects_held_out_images_after_the_directory_changes(cli):
    write_classes("data", 10)
    cli.train("data")
    shutil.move("data", "moved")
    run_eval = lambda data: cli("eval", "run", "--data", data, "--json", "--device", "cpu")  # noqa: E731
    first = run_eval("moved").json
    assert first["images"] == 6
    assert first.items() <= read_metrics("run", "eval")[-1].items()

    data = create_training_split(Dataset("moved"), 0.2, 0)
    for index in range(20):
        write_image(f"moved/red/new{index}.png")
    Path(data.train.get_location(0)).rename("moved/green/relabelled.png")
    assert run_eval("moved").json == first
    Path(data.val.get_location(0)).unlink()
    assert "Only 5 of the 6" in run_eval("moved").err

    write_classes("other_photos_with_the_same_names", 10)
    assert run_eval("other_photos_with_the_same_names").json["images"] == 30


def test_duplicates_of_held_out_images_are_held_out():
    for path in list(write_classes("data", 20).glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    data = create_training_split(Dataset("data"), 0.2, 0)
    train, val = ({samples.read_bytes(index) for index in range(len(samples))} for samples in (data.train, data.val))
    assert (len(train | val), train & val) == (60, set())
