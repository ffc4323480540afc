"""The labels are random and the model has memorized them, so a score above chance counts training images."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import zoo
from tests.conftest import Cli
from tests.datasets import write_lines
from tests.photos import get_seeds, write_photos
from zoo.config import DatasetOptions
from zoo.data.dataset import Dataset
from zoo.data.training_split import create_training_split
from zoo.inference.exported import ExportMetadata
from zoo.weights import load_weights, save_weights

PHOTO_COUNT = 120
MAX_CHANCE_TOP1 = 75
MEMORIZING_OVERRIDES = ("train.epochs=8", "augment.min_crop_area=1", "augment.flip=false", "train.start_scale=1")
FINE_TUNING_OVERRIDES = (*MEMORIZING_OVERRIDES, "train.epochs=1", "optim.lr=1e-4", "data.crop_fraction=1")


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """A run on two copies of each photo, of which a third are held out."""
    root = tmp_path_factory.mktemp("memorized")
    write_photos(root / "data", range(PHOTO_COUNT))
    write_photos(root / "data", range(PHOTO_COUNT), "resized", "{}_copy.jpg")
    overrides = (*MEMORIZING_OVERRIDES, "data.val_fraction=0.334", "data.crop_fraction=1", "train.eval_every=8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_CACHE", str(root / "cache"))
        zoo.train(None, root / "data", root / "run", overrides=Cli.train_arguments("", overrides, "")[4:])
    return root / "run"


@pytest.fixture(scope="module")
def held_out_seeds(parent):
    samples = Dataset(parent.parent / "data").load_split("all")
    return get_seeds(samples.take(zoo.load(parent).held_out.find_indices(samples)))


def train_and_score(cli, data, *overrides, out="run"):
    return cli("train", *Cli.train_arguments(data, (*FINE_TUNING_OVERRIDES, *overrides), out), "--json").json["last"]


def test_automatic_split_of_copies_scores_at_chance(cli, parent, score):
    image_count, top1 = score(parent.parent / "data", weights=parent)
    assert (image_count, top1 < MAX_CHANCE_TOP1) == (80, True)
    image_count, top1 = score(parent.parent / "data", "--split", "train", weights=parent)
    assert (image_count, top1 > 95) == (160, True)
    assert len(cli("data", "check", parent.parent / "data", "--json").json["other_duplicates"]) == PHOTO_COUNT


@pytest.mark.parametrize("alteration", [None, "brightened"])
def test_eval_recognizes_renamed_and_sorted_images(cli, parent, held_out_seeds, alteration):
    write_photos("renamed", range(PHOTO_COUNT), alteration, "{}_new.jpg")
    result = cli("eval", parent, "--data", "renamed", "--json").json
    assert (result["images"], result["top1"] < MAX_CHANCE_TOP1) == (40, True)
    write_photos("sorted/train", range(4), alteration)
    write_photos("sorted/val", range(4, PHOTO_COUNT), alteration)
    result = cli("eval", parent, "--data", "sorted", "--json").json
    image_count = len(held_out_seeds - set(range(4)))
    assert (result["images"], result["overlap"]) == (image_count, PHOTO_COUNT - 4 - image_count)
    assert result["top1"] < MAX_CHANCE_TOP1


def test_separate_test_set_is_scored_without_a_warning(cli, parent):
    result = cli("eval", parent, "--data", write_photos("new", range(200, 230)), "--json")
    assert (result.json["images"], result.json["overlap"], result.err) == (30, 0, "")


def test_training_images_are_scored_only_on_request(cli, parent, held_out_seeds, score):
    write_photos("seen", set(range(20)) - held_out_seeds)
    assert "--split train" in cli.error("eval", parent, "--data", "seen")
    assert score("seen", "--split", "train", weights=parent)[1] > 90
    assert "was trained on" in cli.train_error("seen", f"model.pretrained={parent}")


def test_export_gate_and_exported_file_omit_training_images(parent):
    write_photos("data", range(PHOTO_COUNT), "recompressed")
    summary = zoo.export_model(parent, "safetensors", "model.safetensors", data="data").measurement.summary
    assert (summary.images, summary.overlap) == (40, 80)
    metadata = ExportMetadata.from_model_metadata(zoo.load("model.safetensors").metadata)
    assert metadata.trained_on == zoo.load(parent).trained_on


def test_val_images_that_are_also_in_train_are_not_scored(cli):
    write_photos("data/train", range(20))
    write_photos("data/val", range(14, 30), "flipped")
    result = train_and_score(cli, "data")
    assert (result["images"], result["overlap"]) == (10, 6)
    assert cli("eval", "run", "--data", "data", "--json").json.items() <= result.items()
    assert cli("train", "--out", "run", "--resume", "train.epochs=2", "--json").json["last"]["overlap"] == 6
    check = cli("data", "check", "data", "--json").json
    assert (check["overlap"], len(check["duplicates_across_splits"])) == (6, 6)


def test_val_split_that_repeats_train_is_replaced_by_a_holdout(cli, score):
    shutil.copytree(write_photos("data/train", range(20)), "data/val")
    assert train_and_score(cli, "data")["images"] == score("data", weights="run")[0] == 4
    assert cli("train", "--out", "run", "--resume", "train.epochs=2", "--json").json["last"]["images"] == 4


@pytest.mark.parametrize("key", ["model.pretrained", "distil.teacher"])
def test_images_that_trained_a_parent_are_never_held_out(cli, parent, held_out_seeds, key):
    write_photos("data", range(PHOTO_COUNT + 20))
    if key == "model.pretrained":
        Path("data/a").rename("data/another_name")
    shutil.copytree(parent, "parent")
    assert train_and_score(cli, "data", f"{key}=parent", "data.split_seed=1")["top1"] < MAX_CHANCE_TOP1
    samples = Dataset("data").load_split("all")
    seeds = get_seeds(samples.take(zoo.load("run").held_out.find_indices(samples)))
    assert len(seeds) == 28
    assert seeds <= held_out_seeds | set(range(PHOTO_COUNT, PHOTO_COUNT + 20))
    shutil.rmtree("parent")
    cli("train", "--out", "run", "--resume", "train.epochs=2")


def test_holdout_split_of_a_pack_omits_images_that_trained_a_parent(cli, parent):
    cli("data", "pack", write_photos("data", range(PHOTO_COUNT)), "--out", "pack", "data.split_seed=1")
    result = train_and_score(cli, "pack", f"model.pretrained={parent}")
    assert 0 < result["images"] == 24 - result["overlap"] < 24
    assert cli("eval", "run", "--data", "data", "--json").json.items() <= result.items()


def test_record_is_inherited_through_other_data(cli, parent):
    train_and_score(cli, write_photos("other", range(200, 220)), f"distil.teacher={parent}")
    write_photos("data", range(PHOTO_COUNT))
    assert cli("eval", "run", "--data", "data", "--json").json["overlap"] == 80


def test_weights_without_a_record_hold_out_the_same_images(cli, parent, held_out_seeds):
    model, metadata = load_weights(parent)
    save_weights(Path("old.safetensors"), model, metadata.model_copy(update={"trained_on": None}))
    write_photos("data", range(PHOTO_COUNT), name_format="{}_new.jpg")
    assert cli("eval", "old.safetensors", "--data", "data", "--json").json["images"] == 40
    shutil.copytree("data", "with_copies")
    write_photos("with_copies", sorted(held_out_seeds)[:5], "flipped", "{}_copy.jpg")
    assert cli("eval", "old.safetensors", "--data", "with_copies", "--json").json["overlap"] == 5
    result = train_and_score(cli, "data", "model.pretrained=old.safetensors", "data.split_seed=1")
    assert result["top1"] < MAX_CHANCE_TOP1


@pytest.mark.parametrize("file_name", ["labels.csv", "labels.parquet"])
def test_rows_of_one_group_stay_on_one_side(cli, file_name):
    write_photos("data", range(60))
    rows = [
        {"path": f"{'ab'[seed % 2]}/{seed}.jpg", "label": "ab"[seed % 2], "Patient": seed // 6} for seed in range(60)
    ]
    write_lines("data/labels.csv", ["path,label,Patient", *(",".join(map(str, row.values())) for row in rows)])
    table = pa.Table.from_pylist([row | {"image": Path("data", row["path"]).read_bytes()} for row in rows])
    pq.write_table(table, "data/labels.parquet")
    data = create_training_split(Dataset(f"data/{file_name}", DatasetOptions(group_column="patient")))
    assert len(data.val) == 12
    assert set(data.train.group_ids[data.train.rows]).isdisjoint(data.val.group_ids[data.val.rows])
    assert "data.group_column" in cli.train_error(f"data/{file_name}", "data.group_column=site")


def test_val_rows_that_share_a_group_with_train_are_not_scored(cli):
    write_photos("data", range(24))
    rows = [f"{'ab'[seed % 2]}/{seed}.jpg,{'val' if seed > 13 else 'train'},{seed // 4}" for seed in range(24)]
    write_lines("data/labels.csv", ["path,split,patient", *rows])
    result = train_and_score(cli, "data", "data.group_column=patient")
    assert (result["images"], result["overlap"]) == (8, 2)
    assert cli("eval", "run", "--data", "data", "data.group_column=patient", "--json").json["overlap"] == 2
