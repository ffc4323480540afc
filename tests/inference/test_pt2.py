import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.datasets import write_image
from zoo.inference import pt2
from zoo.inference.exported import ExportMetadata

WEIGHTS_CONFIG = "data/weights/model_weights_config.json"


class SmallNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.scale = nn.Conv2d(3, 4, 3), torch.full((2,), 0.01)

    def forward(self, pixels):
        first, second = self.conv(pixels).chunk(2, 1)
        return torch.add(first, second, alpha=2).view(pixels.shape[0], 2, -1).mean(2) * self.scale


class MarkerPickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A network, and the members of its archive."""
    torch.manual_seed(0)
    network, path = SmallNetwork(), tmp_path_factory.mktemp("pt2") / "model.pt2"
    resizing = {"image_size": 8, "mode": "crop", "resize": 8, "interpolation": "bilinear"}
    metadata = ExportMetadata(
        model="small", classes=("a", "b"), held_out=None, trained_on=None, bit_depth=None, **resizing
    )
    program = torch.export.export(network, (torch.zeros(2, 3, 8, 8),), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, path, extra_files={"zoo": metadata.model_dump_json()})
    with zipfile.ZipFile(path) as archive:
        return network, {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write_archive(members, name="model.pt2"):
    with zipfile.ZipFile(name, "w") as archive:
        for member_name, content in members.items():
            archive.writestr(f"archive/{member_name}", content)
    return Path(name)


def test_program_matches_the_exported_module(exported):
    network, members = exported
    pixels = torch.rand(3, 3, 8, 8)
    assert torch.equal(pt2.Pt2Program(write_archive(members))(pixels), network(pixels))


@pytest.mark.parametrize("file_name", ["model.safetensors", "model.pt2"])
def test_pickled_weight_is_rejected(cli, exported, file_name):
    config = json.loads(exported[1][WEIGHTS_CONFIG])
    config["config"]["conv.weight"] |= {"use_pickle": True, "path_name": "pickled"}
    changes = {WEIGHTS_CONFIG: json.dumps(config), "data/weights/pickled": pickle.dumps(MarkerPickle())}
    assert "is a pickle" in cli.error("predict", write_archive(exported[1] | changes, file_name), write_image("0.png"))
    assert not Path("executed").exists()


def test_pickled_inputs_and_guard_code_are_ignored(cli, exported):
    model = json.loads(exported[1]["models/model.json"]) | {"guards_code": ["open('executed', 'w')"]}
    changes = dict.fromkeys(("data/sample_inputs/model.pt", "data/weights/model.pt"), pickle.dumps(MarkerPickle()))
    cli(
        "predict", write_archive(exported[1] | changes | {"models/model.json": json.dumps(model)}), write_image("0.png")
    )
    assert not Path("executed").exists()


@pytest.mark.parametrize("operator", ["torch.load", "torch.ops.aten.from_file.default"])
def test_other_operators_are_rejected(cli, exported, operator):
    graph = exported[1]["models/model.json"].replace(b"torch.ops.aten.conv2d.default", operator.encode())
    path = write_archive(exported[1] | {"models/model.json": graph})
    assert f"{operator} is not allowed" in cli.error("predict", path, write_image("0.png"))


def test_oversized_archive_is_rejected(cli, exported, monkeypatch):
    monkeypatch.setattr(pt2, "MAX_MODEL_BYTES", 1000)
    assert "limit of 1,000 bytes" in cli.error("predict", write_archive(exported[1]), write_image("0.png"))
