import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

import zoo
from tests.datasets import write_classes
from tests.publishers import assert_same_logits, build_reference_model, serialize_checkpoint
from zoo.weights.registry import load_registry

PUBLISHED = [name for name, checkpoint in load_registry().items() if checkpoint.classes == "imagenet"]
SMALL_CHECKPOINT = "shufflenet_v2_x0_5.in1k"
IMPORT_ARGUMENTS = "import", "external.pth", "--like", SMALL_CHECKPOINT, "--out", "imported.safetensors"


@pytest.fixture(scope="module")
def fine_tuned():
    return build_reference_model(load_registry()[SMALL_CHECKPOINT], classes=3)


def test_registry_matches_the_publishers_metadata():
    from pytorchcv.models.common.model_store import get_model_metainfo_dict

    assert len(PUBLISHED) == 16
    for checkpoint in map(load_registry().get, PUBLISHED):
        if checkpoint.source == "torchvision":
            weights = torchvision.models.get_model_weights(checkpoint.name.partition(".")[0]).DEFAULT
            top1 = weights.meta["_metrics"]["ImageNet-1K"]["acc@1"]
            expected = weights.url, weights.transforms().resize_size[0], top1
            assert (checkpoint.address, checkpoint.resize, checkpoint.top1) == expected
        if checkpoint.source == "pytorchcv":
            tag, file = checkpoint.address.split("/")[-2:]
            name, error, _ = file.split("-")
            assert {tag, error, checkpoint.hash.removeprefix("sha1:")} <= set(get_model_metainfo_dict()[name])
        assert f"-{checkpoint.hash.partition(':')[2][:8]}" in checkpoint.address


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_converter_gives_its_publishers_logits(cli, name):
    checkpoint = load_registry()[name]
    if checkpoint.source == "mmpretrain":
        pytest.importorskip("mmpretrain", reason="docs/development.md shows how to run this one")
    reference_model = build_reference_model(checkpoint)
    Path("external").write_bytes(serialize_checkpoint(checkpoint, reference_model)[0])
    cli("import", "external", "--like", name, "--out", "imported.safetensors")
    classifier = zoo.load("imported.safetensors")
    assert (classifier.classes[1], classifier.preprocess.resize) == ("goldfish", checkpoint.resize)
    assert_same_logits(classifier.model, reference_model)


@pytest.mark.parametrize(
    "save",
    [
        lambda state: torch.save({f"module._orig_mod.{name}": state[name] for name in state}, "external.pth"),
        lambda state: torch.save(
            {"model": state, "args": argparse.Namespace(out=Path()), "best": np.float64(3)}, "external.pth"
        ),
        lambda state: torch.save(
            {
                "state_dict": state,
                "args": argparse.Namespace(gpus={0}, dtype=torch.float16),
                "best": np.float64(3),
                "curve": np.ones(2),
            },
            "external.pth",
            _use_new_zipfile_serialization=False,
        ),
        lambda state: torch.save({name.replace("fc.", "fc.1."): state[name] for name in state}, "external.pth"),
        lambda state: save_file({name: state[name] for name in state if "tracked" not in name}, "external.pth"),
    ],
    ids=[
        "compiled and distributed",
        "training checkpoint",
        "before PyTorch 1.6",
        "dropout before the head",
        "safetensors",
    ],
)
def test_common_checkpoint_structures_import(cli, fine_tuned, save):
    save(fine_tuned.state_dict())
    Path("names.txt").write_bytes("\ufeffzebra\r\ncafé \r\nant\r\n\r\n".encode())
    cli(*IMPORT_ARGUMENTS, "--classes", "names.txt")
    classifier = zoo.load("imported.safetensors")
    assert classifier.classes == ["zebra", "café", "ant"]
    assert_same_logits(classifier.model, fine_tuned)


def test_classes_follow_image_folder_order_and_default_names_match_no_dataset(cli, fine_tuned):
    torch.save(fine_tuned.state_dict(), "external.pth")
    write_classes("data/train", 1, {"train": "red", "2": "red", "10": "red"})
    cli(*IMPORT_ARGUMENTS, "--classes", "data/train", "--image-size", 112)
    classifier = zoo.load("imported.safetensors")
    assert (classifier.classes, classifier.preprocess.resize) == (
        torchvision.datasets.ImageFolder("data/train").classes,
        128,
    )
    assert "exists" in cli.error(*IMPORT_ARGUMENTS)
    assert "Pass --classes" in cli(*IMPORT_ARGUMENTS[:-1], "unnamed.safetensors").err
    assert "Classes are matched by name" in cli.error("eval", "unnamed.safetensors", "--data", "data/train")


class ExecutingPickle:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize("is_new_format", [True, False])
def test_invalid_checkpoints_are_rejected_without_executing_code(cli, fine_tuned, is_new_format):
    save = partial(torch.save, _use_new_zipfile_serialization=is_new_format)
    state = fine_tuned.state_dict()
    for message, stored in (
        ("could run code", {"model": state, "payload": ExecutingPickle()}),
        ("could run code", nn.Linear(1, 1)),
        ("NaN", state | {"fc.bias": torch.full((3,), torch.nan)}),
        ("unexpected keys: extra.weight", state | {"extra.weight": torch.ones(1)}),
        ("missing keys: conv5.1.bias", {name: state[name] for name in state if name != "conv5.1.bias"}),
        ("mismatched shapes: conv1.0.weight", state | {"conv1.0.weight": torch.ones(24, 1, 3, 3)}),
        ("looks like pytorchcv's", {"features.init_block.conv.weight": torch.ones(1)}),
        ("contains no state dict", [1, 2]),
    ):
        save(stored, "external.pth")
        assert message in cli.error(*IMPORT_ARGUMENTS)
    save(state, "external.pth")
    Path("names.txt").write_text("cat\ndog\n")
    assert "--classes lists 2" in cli.error(*IMPORT_ARGUMENTS, "--classes", "names.txt")
    Path("names.txt").write_text("cat\ndog\ncat\n")
    assert "--classes repeats 'cat'" in cli.error(*IMPORT_ARGUMENTS, "--classes", "names.txt")
    assert "not a PyTorch file" in cli.error("import", "names.txt", *IMPORT_ARGUMENTS[2:])
    os.truncate("external.pth", 100_000)
    assert "truncated" in cli.error(*IMPORT_ARGUMENTS)
    assert sorted(path.name for path in Path().iterdir()) == ["external.pth", "names.txt"]


def test_single_logit_becomes_two_classes(cli):
    model = build_reference_model(load_registry()[SMALL_CHECKPOINT], classes=1)
    torch.save(model.state_dict(), "external.pth")
    Path("classes.txt").write_text("daisy\n")
    assert "two names" in cli.error(*IMPORT_ARGUMENTS, "--classes", "classes.txt")
    Path("classes.txt").write_text("other\ndaisy\n")
    cli(*IMPORT_ARGUMENTS, "--classes", "classes.txt")
    images = torch.randn(2, 3, 64, 64)
    probabilities = zoo.load("imported.safetensors").model(images).softmax(1)
    torch.testing.assert_close(probabilities[:, 1:], model(images).sigmoid(), atol=1e-4, rtol=0)
