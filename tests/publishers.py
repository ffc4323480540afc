"""The publishers' own networks with random weights and statistics, serialized in their own formats."""

import hashlib
import io
import zipfile

import torch
import torchvision
from pytorchcv.models.shufflenet import get_shufflenet
from torch import nn

from zoo.download import get_url_file_name
from zoo.weights.registry import load_registry


def build_reference_model(checkpoint, classes=1000):
    width = checkpoint.options["width"]
    if checkpoint.source == "torchvision":
        model = torchvision.models.get_model(checkpoint.name.partition(".")[0], num_classes=classes)
    elif checkpoint.source == "pytorchcv":
        model = get_shufflenet(groups=checkpoint.options["groups"], width_scale=width, num_classes=classes)
    else:
        from mmpretrain import get_model

        model = get_model("shufflenet-v1-1x_16xb64_in1k", head={"num_classes": classes})
    return randomize_batch_norm(model)


@torch.no_grad()
def randomize_batch_norm(model, size=224):
    """Randomize BatchNorm close to its true statistics, so that the logits depend on the image."""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.uniform_(0, 1)
    model.train()(torch.randn(2, 3, size, size))
    for norm in norms:
        norm.running_mean.add_(0.1 * norm.running_var.sqrt() * torch.randn_like(norm.bias))
        norm.running_var.mul_(torch.empty_like(norm.bias).uniform_(1, 1.5))
    return model.eval()


def serialize_checkpoint(checkpoint, model):
    """The published file, and the part of it that the hash covers."""
    state = model.state_dict()
    stored = state
    if checkpoint.source == "mmpretrain":
        from mmengine import MessageHub

        (log := MessageHub("training")).update_scalar("train/loss", 1.5)
        stored = {"meta": {"epoch": 300}, "state_dict": state, "message_hub": log.state_dict()}
    torch.save(stored, checkpoint_file := io.BytesIO(), _use_new_zipfile_serialization=checkpoint.resize == 232)
    if checkpoint.source != "pytorchcv":
        return checkpoint_file.getvalue(), checkpoint_file.getvalue()
    with zipfile.ZipFile(archive_file := io.BytesIO(), "w") as archive:
        archive.writestr(get_url_file_name(checkpoint.address).removesuffix(".zip"), checkpoint_file.getvalue())
    return archive_file.getvalue(), checkpoint_file.getvalue()


def publish_mock_checkpoint(name, directory, monkeypatch):
    """Write a mock of the checkpoint to `directory`, and patch its hash into the registry."""
    checkpoint = load_registry()[name]
    model = build_reference_model(checkpoint)
    content, hashed = serialize_checkpoint(checkpoint, model)
    (directory / get_url_file_name(checkpoint.address)).write_bytes(content)
    algorithm, _, digest = checkpoint.hash.partition(":")
    mock_hash = f"{algorithm}:{hashlib.new(algorithm, hashed).hexdigest()[: len(digest)]}"
    monkeypatch.setitem(load_registry(), name, checkpoint.model_copy(update={"hash": mock_hash}))
    return model


def assert_same_logits(model, reference_model):
    images = torch.randn(2, 3, 224, 224) * torch.tensor([0.5, 1.5]).view(2, 1, 1, 1)
    with torch.no_grad():
        actual, expected = model(images), reference_model(images)
    tolerance = (expected[0] - expected[1]).abs().max().item() / 200
    assert tolerance > 0
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
