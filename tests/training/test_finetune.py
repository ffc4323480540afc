import copy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import zoo
from tests.datasets import read_metrics, write_dataset
from tests.publishers import publish_mock_checkpoint
from tests.training.helpers import FRUIT_CLASSES, save_untrained_weights
from zoo.training.finetune import freeze_stages

NO_UPDATE_OVERRIDES = "optim.lr=1e-30", "train.bn_images=0"


def find_changed_tensors(source, run="run"):
    before, after = load_file(source), load_file(f"{run}/last.safetensors")
    return {name for name in after if name not in before or not torch.equal(before[name], after[name])}


def test_finetune_starts_from_the_imagenet_weights_and_replaces_the_head(cli, color_dataset, server, monkeypatch):
    published_model = publish_mock_checkpoint("shufflenet_v2_x1_0.in1k", server.directory, monkeypatch)
    overrides = "data.image_size=32", "train.epochs=1", "device=cpu", *NO_UPDATE_OVERRIDES
    log = cli("train", "--config", "finetune", "--data", color_dataset, *overrides).err
    assert "loaded 56 of 57 layers, 1,253,604 parameters; new: head; unused: head" in log
    tuned = zoo.load("runs/finetune")
    assert tuned.classes == ["blue", "green", "red"]
    assert torch.equal(tuned.model.stem[0].conv.weight, published_model.conv1[0].weight)


def test_architecture_and_normalization_are_inherited(cli, color_dataset):
    source = save_untrained_weights("shufflenet_v1", groups=2, width=0.25, shortcut_first=False)
    cli.train(color_dataset, f"model.pretrained={source}", "model.width=null")
    Path(source).unlink()
    cli("train", "--out", "run", "--resume", "train.epochs=2")
    info = cli("info", "run", "--json").json
    assert (info["model"], info["options"]["groups"], info["options"]["shortcut_first"]) == (
        "shufflenet_v1",
        2,
        False,
    )
    assert (info["preprocess"]["mean"], info["preprocess"]["std"]) == ([0.1, 0.2, 0.3], [0.5, 0.6, 0.7])


@pytest.mark.parametrize(
    ("freeze", "trainable_modules"), [(2, {"stages.1", "stages.2", "head.linear"}), (4, {"head.linear"})]
)
def test_frozen_stages_keep_their_weights_and_statistics(cli, trained, freeze, trainable_modules):
    write_dataset("data", FRUIT_CLASSES, train=8, val=2)
    cli.train("data", f"model.pretrained={trained}", f"model.freeze={freeze}", "train.ema_decay=0.9")
    assert {
        ".".join(name.split(".")[:2]) for name in find_changed_tensors(trained / "best.safetensors")
    } == trainable_modules


def test_head_is_kept_if_the_classes_match(cli, color_dataset, trained):
    log = cli.train(color_dataset, f"model.pretrained={trained}", "optim.lr=1e-30").err
    assert ("loaded 57 of 57 layers" in log, read_metrics("run", "eval")[0]["top1"]) == (True, 100)


def test_channelnet_loads_shared_layers_of_another_version(cli, color_dataset):
    source = save_untrained_weights("channelnet_v1", width=0.5)
    log = cli.train(color_dataset, f"model.pretrained={source}", "model.name=channelnet_v3", *NO_UPDATE_OVERRIDES).err
    assert "new: stages.2.1.channelwise, head; unused: stages.2.1.pointwise, head" in log
    assert "would freeze stages.2.1.channelwise" in cli.train_error(
        color_dataset, f"model.pretrained={source}", "model.name=channelnet_v3", "model.freeze=4", out="frozen"
    )
    weights = {name for name in find_changed_tensors(source) if name.endswith("weight")}
    assert weights == {"head.weight", "stages.2.1.channelwise.conv.weight", "stages.2.1.channelwise.norm.weight"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.name=shufflenet_v1", "is a shufflenet_v2"),
        ("model.width=1", "model.width is 1.0, but"),
        ("model.groups=2", "shufflenet_v2 has no option 'groups'"),
        ("model.pretrained=nowhere", "model.pretrained: The weights 'nowhere' do not exist"),
        ("distil.teacher=resnet81", "distil.teacher: 'resnet81' is not a path"),
    ],
)
def test_incompatible_weights_are_rejected(cli, color_dataset, trained, override, message):
    assert message in cli.train_error(color_dataset, f"model.pretrained={trained}", override)
    assert not Path("run").exists()


@pytest.mark.parametrize("copy_model", [lambda model: model, copy.deepcopy], ids=["original", "deepcopy"])
def test_train_mode_does_not_unfreeze_batch_norm(copy_model):
    original = zoo.create_model("shufflenet_v2", 3, width=0.5)
    freeze_stages(original, 2)
    model = copy_model(original).eval().train()
    before = copy.deepcopy(model.state_dict())
    model(torch.randn(2, 3, 32, 32))
    changed = {name for name, tensor in model.state_dict().items() if not tensor.equal(before[name])}
    assert {".".join(name.split(".")[:2]) for name in changed} == {"stages.1", "stages.2"}
