"""Datasets whose labels or splits come from label files."""

from pathlib import Path

import pytest

from tests.datasets import COLORS, count_split_samples, write_classes, write_image, write_lines
from zoo.data.dataset import Dataset
from zoo.data.training_split import create_training_split


def write_flat_directory(directory, suffix=".png"):
    names = {f"{directory}_{index}{suffix}".rpartition("/")[2]: color for index, color in enumerate([*COLORS] * 2)}
    for name, color in names.items():
        write_image(Path(directory, name), color)
    return names


def test_reads_kaggle_imagenet(score):
    root = Path("kaggle/ILSVRC/Data/CLS-LOC")
    write_classes(root / "train", 2)
    write_flat_directory(root / "test", ".JPEG")
    rows = [
        f"{name[:-5]},{color} 1 2 3 4 {color} 5 6 7 8 "
        for name, color in write_flat_directory(root / "val", ".JPEG").items()
    ]
    write_lines("kaggle/LOC_val_solution.csv", ["ImageId,PredictionString", *rows])
    write_lines("kaggle/LOC_train_solution.csv", ["ImageId,PredictionString", "0,red 1 2 3 4"])
    write_lines("kaggle/LOC_sample_submission.csv", ["ImageId,PredictionString", "test_0,red 1 2 3 4"])
    assert score("kaggle") == score(root) == score(root / "val") == (6, 100)
    assert len(create_training_split(Dataset("kaggle"), 0.2, 0).train) == 6


@pytest.mark.parametrize("list_path", ["data/val.txt", "data/val/labels.txt", "data/val/val_list.txt"])
@pytest.mark.parametrize("prefix", ["", "val/"])
def test_reads_flat_val_directory_with_list_file(score, list_path, prefix):
    write_classes("data/train", 1)
    write_lines(list_path, [f"{prefix}{name} {color}" for name, color in write_flat_directory("data/val").items()])
    assert score("data") == score("data/val") == score(list_path) == (6, 100)


def test_class_ids_resolve_to_class_names(cli, score, trained):
    write_classes("data/train", 1)
    colors_by_name = write_flat_directory("data/val")

    def write_class_ids(*classes, start=0):
        write_lines(
            "data/val.txt", [f"{name} {classes.index(color) + start}" for name, color in colors_by_name.items()]
        )

    write_class_ids("blue", "green", "red")
    assert "data.classes" in cli.error("eval", trained, "--data", "data")
    assert score("data", "data.classes=data/train") == score("data", "data.classes=[blue,green,red]") == (6, 100)
    write_class_ids("blue", "green", "red", start=1)
    assert "numbered 0 to 2" in cli.error("eval", trained, "--data", "data", "data.classes=data/train")
    write_class_ids("red", "blue", "green")
    write_lines("data/train.txt", ["red/0.png 0", "blue/0.png 1", "green/0.png 2"])
    assert score("data") == (6, 100)
    write_class_ids("green", "red", "blue")
    for lines in (["green", "red", "blue"], ["class", "green", "red", "blue"], ["2 blue", "0 green", "1 red"]):
        write_lines("data/classes.txt", lines)
        assert score("data") == (6, 100)


@pytest.mark.parametrize("file_name", ["labels.txt", "Label_List.txt", "obj.names"])
@pytest.mark.parametrize(
    "lines", [["red", "blue", "green"], ["id,name", "1,blue", "0,red", "2,green"], ["blue 1", "red 0", "green 2"]]
)
def test_class_list_names_the_ids(score, file_name, lines):
    write_classes("data/train", 1)
    class_ids = {
        name: ["red", "blue", "green"].index(color) for name, color in write_flat_directory("data/val").items()
    }
    write_lines("data/val_list.txt", [f"val/{name} {class_id}" for name, class_id in class_ids.items()])
    write_lines(f"data/{file_name}", lines)
    assert score("data") == (6, 100)


def test_flat_directory_without_labels_is_rejected(cli, trained):
    write_classes("data/train", 2)
    write_flat_directory("data/val")
    assert "no labels" in cli.train_error("data")
    assert "no labels" in cli.error("eval", trained, "--data", "data/val")


def test_per_split_label_files_share_an_image_directory(cli, score):
    rows = [f"{name},{color}" for name, color in write_flat_directory("data/images").items()]
    write_lines("data/train.csv", ["path,label", *rows[:4]])
    write_lines("data/val.csv", ["path,label", *rows[4:]])
    assert score("data") == (2, 100)
    assert "4 train and 2 val" in cli.train("data").err


@pytest.mark.parametrize("has_column", [True, False])
def test_one_label_file_defines_all_splits(score, has_column):
    rows = [
        f"{split}/{name},{color}" + f",{split}" * has_column
        for split in ("train", "valid")
        for name, color in write_flat_directory(f"data/{split}").items()
    ]
    write_lines("data/labels.csv", ["path,label" + ",split" * has_column, *rows[:-1]])
    assert score("data") == score("data/labels.csv") == (5, 100)


def test_label_file_overrides_directories_unless_they_conflict(cli, score):
    write_classes("data", 1, {"monday": "red", "tuesday": "blue"})
    write_lines("data/sizes.csv", ["path,width", "monday/0.png,40", "tuesday/0.png,40"])
    assert len(Dataset("data").load_split("all")) == 2
    write_lines("data/sheet.csv", ["path,label", "monday/0.png,red", "tuesday/0.png,blue"])
    assert score("data") == (2, 100)

    write_classes("swapped", 1, {"blue": "red", "red": "blue"})
    write_lines("swapped/sheet.csv", ["path,label", "blue/0.png,red", "red/0.png,blue"])
    assert "sheet.csv:2" in cli.train_error("swapped")
    assert score("swapped/sheet.csv") == (2, 100)


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("val.csv", ["path,label", "train/red/0.png,red"], {"train": 5, "val": 1}),
        ("test.txt", ["train/red/0.png", "train/blue/1.png"], {"train": 4, "test": 2}),
        ("x.csv", ["path,Usage", "train/red/0.png,Training", "train/blue/0.png,test"], {"train": 1, "test": 1}),
        ("x.csv", ["path,label,is_val", "train/red/0.png,red,True"], {"train": 5, "val": 1}),
        ("predictions.csv", ["path,label,predicted", "train/red/0.png,red,red"], {"train": 6}),
    ],
)
def test_listed_images_are_excluded_from_train(name, lines, expected):
    write_classes("data/train", 2)
    write_lines(f"data/{name}", lines)
    assert count_split_samples("data") == expected


def test_image_in_two_splits_is_rejected(cli):
    rows = [f"{name},{color}" for name, color in write_flat_directory("data/images").items()]
    write_lines("data/train.csv", ["path,label", *rows])
    write_lines("data/val.csv", ["path,label", rows[0]])
    assert "two splits" in cli.train_error("data")
    write_classes("linked/train", 1)
    Path("linked/val").symlink_to("train")
    assert "resolve to the same directory" in cli.train_error("linked")


def test_unlisted_images_and_invalid_label_files_are_reported(cli, trained):
    rows = [f"{name},{color}" for name, color in write_flat_directory("data").items()]
    write_lines("data/labels.csv", ["path,label", *rows[1:]])
    assert (
        "Skipped 1 path(s) (not listed in a label file): data/data_0.png" in cli("eval", trained, "--data", "data").err
    )
    write_lines("data/labels.csv", ["path,color,shade", *(f"{row},x" for row in rows)])
    assert "Its first line has: path, color, shade" in cli.train_error("data")
    write_classes("other/train", 2)
    Path("other/val.txt").write_text("train/red/0.png red", encoding="utf-16")
    assert "val.txt is not UTF-8" in cli.train_error("other")


def test_ambiguous_file_name_is_rejected(cli):
    write_image("data/train/0.png")
    write_image("data/test/0.png")
    write_lines("data/labels.csv", ["path,label", "0.png,red"])
    assert "matches several images: test/0.png, train/0.png" in cli.train_error("data")
