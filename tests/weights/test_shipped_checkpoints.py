import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.datasets import SHARED, needs_shared_data
from zoo.weights import find_weights, load_weights
from zoo.weights.registry import load_registry

SHIPPED = [name for name, checkpoint in load_registry().items() if checkpoint.is_shipped]


def test_shipped_checkpoints_are_small_and_need_no_download(cli):
    paths = [Path(cli("download", name).out.strip()) for name in SHIPPED]
    assert len(paths) == 5
    assert sum(path.stat().st_size for path in paths) < 20e6
    assert not Path("cache").exists()


@pytest.mark.parametrize("name", SHIPPED)
def test_registry_entry_matches_the_stored_file(cli, name):
    entry, properties = load_registry()[name], cli("info", name, "--json").json
    assert (properties["model"], properties["image_size"]) == (entry.model, entry.image_size)
    assert properties["preprocess"]["resize"] == entry.resize
    assert entry.options.items() <= properties["options"].items()
    tensors = load_file(find_weights(name))
    assert (tensors["stem.0.conv.weight"].dtype, tensors["stem.0.norm.running_var"].dtype) == (torch.half, torch.float)


@needs_shared_data
@pytest.mark.parametrize("name", SHIPPED)
def test_accuracy_matches_the_registry(cli, name):
    score = cli("eval", name, "--data", SHARED / "flowers", "--json").json
    # Another processor's rounding may change one prediction.
    assert (score["images"], score["top1"]) == (728, pytest.approx(load_registry()[name].top1, abs=0.15))
    assert load_registry()[name].top1 >= 88


def test_copy_of_a_shipped_file_has_the_training_record():
    assert load_weights(shutil.copy(find_weights(SHIPPED[0]), "copy.safetensors"))[1].trained_on.images == 2936


@needs_shared_data
def test_training_photos_are_not_scored(cli):
    Path("data/daisy").mkdir(parents=True)
    for split in ("train", "val"):
        for path in sorted((SHARED / "flowers" / split / "daisy").iterdir())[:3]:
            shutil.copy(path, "data/daisy")
    score = cli("eval", SHIPPED[0], "--data", "data", "--json").json
    assert (score["images"], score["overlap"]) == (3, 3)


def test_corrupt_shipped_file_is_reported(cli, monkeypatch):
    name = SHIPPED[0]
    monkeypatch.setitem(load_registry(), name, load_registry()[name].model_copy(update={"hash": "sha256:0000"}))
    assert "Reinstall zoo" in cli.error("info", name)


def test_import_rejects_a_shipped_checkpoint_as_layout(cli):
    assert "need no import" in cli.error(
        "import", "external.pth", "--like", SHIPPED[0], "--out", "imported.safetensors"
    )
