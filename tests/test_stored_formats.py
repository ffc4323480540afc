"""Format version 1. A failure here means that users' existing files would open differently or not at all."""

import base64
import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import pil_to_tensor

import zoo
from zoo.data.dataset import Dataset
from zoo.data.holdout import HoldoutSplit

FIXTURES = Path(__file__).parent / "fixtures" / "version_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
MAX_MEAN_PARAMETER_ERROR = 2e-5  # fixtures/README.md gives the measurements behind it.

# For each model: a digest of its tensors' names and shapes, and its logits for the weights below.
VERSION_1 = {
    "shufflenet_v1": ("642f42383bf1", [5.4956, 1.5222, 0.0006]),
    "shufflenet_v2": ("7e837cf4ff04", [0.188, -0.1084, -0.6282]),
    "channelnet_v1": ("35d5eb890ceb", [1.9035, -0.0862, -0.4743]),
    "channelnet_v2": ("016686026e04", [-1.5226, 0.2868, -0.8589]),
    "channelnet_v3": ("da9f91f18dcd", [4.7118, -5.0242, 2.0138]),
    "mobilenet_v1": ("3cf8af77476c", [-1.9703, 0.6187, 0.1862]),
}


def create_deterministic_weights(model):
    """Values that depend on no random generator."""
    tensors = {}
    for index, (name, tensor) in enumerate(sorted(model.state_dict().items())):
        wave = torch.sin(torch.arange(tensor.numel(), dtype=torch.float64) ** 1.5 + index).view(tensor.shape)
        is_scale = name.endswith(("running_var", "norm.weight"))
        values = 1 + wave / 4 if is_scale else wave * (2 / tensor[0].numel()) ** 0.5 if tensor.dim() > 1 else wave / 4
        tensors[name] = values.to(tensor.dtype)
    return tensors


def compute_layout_and_logits(name):
    tensors = create_deterministic_weights(zoo.create_model(name, 3, width=0.5))
    preprocess = {"image_size": 64, "mode": "crop", "resize": 73, "interpolation": "bilinear"}
    metadata = {
        "format_version": 1,
        "model": name,
        "options": {"width": 0.5},
        "classes": ["a", "b", "c"],
        "preprocess": preprocess | {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]},
        "held_out": None,
    }
    save_file(tensors, "old.safetensors", {"zoo": json.dumps(metadata)})
    image = (torch.arange(3 * 64 * 64) ** 2 % 251).to(torch.uint8).view(1, 3, 64, 64)
    layout = json.dumps({key: list(tensor.shape) for key, tensor in tensors.items()})
    logits = zoo.load("old.safetensors").predict_logits(image)[0]
    return hashlib.sha256(layout.encode()).hexdigest()[:12], logits.tolist()


@pytest.mark.parametrize("name", zoo.list_models())
def test_tensor_names_and_logits_are_unchanged(name):
    layout, logits = compute_layout_and_logits(name)
    assert (layout, logits) == (VERSION_1[name][0], pytest.approx(VERSION_1[name][1], abs=1e-3))


def test_pack_columns_and_holdout_digests_are_unchanged():
    Path("pack").mkdir()
    columns = {"name": [b"b/0.png", b"a/1.png"], "label": [1, 0], "image": [b"first", b"second"]}
    table = pa.table(columns, pa.schema([("name", pa.binary()), ("label", pa.int32()), ("image", pa.large_binary())]))
    with pa.ipc.new_file("pack/val.arrow", table.schema) as writer:
        writer.write_table(table)
    manifest = {"format_version": 1, "side": 256, "splits": {"val": {"images": 2, "classes": ["a", "b"]}}}
    Path("pack/zoo-pack.json").write_text(json.dumps(manifest | {"held_out": None}))
    val = Dataset("pack").load_split("val")
    assert (val.get_name(0), val.classes[val.labels[0]], val.read_bytes(1)) == ("b/0.png", "b", b"second")

    record = b"".join(hashlib.sha256(part).digest()[:6] for part in (b"1.png", b"second"))
    held_out = HoldoutSplit(seed=0, fraction=0.2, digests=base64.b64encode(record).decode())
    assert held_out.find_indices(val).tolist() == [1]


@pytest.fixture
def stored_files():
    """A copy of the fixtures in the working directory."""
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("file_name", ["model.safetensors", "model.onnx"])
def test_stored_model_gives_the_same_logits(file_name):
    classifier = zoo.load(FIXTURES / file_name)
    assert classifier.classes == ["blue", "green", "red"]
    images = [pil_to_tensor(Image.open(FIXTURES / "images" / name / "0.png")) for name in classifier.classes]
    logits = classifier.predict_logits(torch.stack([classifier.preprocess(image) for image in images]))
    torch.testing.assert_close(logits, torch.tensor(EXPECTED["logits"][file_name]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("file_name", ["model.safetensors", "model.onnx"])
def test_stored_model_selects_the_same_holdout_split(cli, stored_files, file_name):
    result = cli("eval", file_name, "--data", "images", "--json").json
    assert result == pytest.approx(EXPECTED["eval"]["images"] | {"overlap": 0}, abs=1e-4)


@pytest.mark.parametrize("data_arguments", ["pack", "pack --split train"])
def test_stored_pack_gives_the_same_score(cli, stored_files, data_arguments):
    result = cli("eval", "model.safetensors", "--data", *data_arguments.split(), "--json").json
    assert result == pytest.approx(EXPECTED["eval"][data_arguments] | {"overlap": 0}, abs=1e-4)


def resume_stopped_run(cli):
    """Return the mean absolute error of the parameters, and the largest error of any tensor."""
    cli("train", "--out", "stopped_run", "--resume")
    actual, expected = load_file("stopped_run/last.safetensors"), load_file("model.safetensors")
    assert actual.keys() == expected.keys()
    errors = {name: (actual[name] - expected[name]).abs().flatten() for name in expected}
    parameter_errors = torch.cat([errors[name] for name in errors if name.endswith((".weight", ".bias"))])
    return parameter_errors.mean().item(), max(error.max().item() for error in errors.values())


def test_stopped_run_resumes_to_the_same_weights(cli, stored_files):
    mean_error, max_error = resume_stopped_run(cli)
    assert mean_error < MAX_MEAN_PARAMETER_ERROR
    assert max_error < 2e-3
    rows = map(json.loads, Path("stopped_run/metrics.jsonl").read_text().splitlines())
    assert [{key: row[key] for key in ("kind", "step", "loss")} for row in rows] == [
        pytest.approx(row, abs=1e-3) for row in EXPECTED["resumed_metrics"]
    ]


@pytest.mark.parametrize("optimizer_index", [0, 1], ids=["muon", "adamw"])
def test_resume_tolerance_detects_lost_optimizer_state(cli, stored_files, optimizer_index):
    checkpoint = torch.load("stopped_run/state.pt", weights_only=True)
    for parameter_state in checkpoint["optimizers"][optimizer_index]["state"].values():
        for tensor in parameter_state.values():
            tensor.zero_()
    torch.save(checkpoint, "stopped_run/state.pt")
    mean_error, _ = resume_stopped_run(cli)
    assert mean_error > 5 * MAX_MEAN_PARAMETER_ERROR
