import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file


def write_modified_weights(trained, change_tensors=None, **changes):
    with safe_open(trained / "best.safetensors", "pt") as file:
        metadata = json.loads(file.metadata()["zoo"]) | changes
    tensors = load_file(trained / "best.safetensors")
    if change_tensors:
        change_tensors(tensors)
    save_file(tensors, "changed.safetensors", {"zoo": json.dumps(metadata)})
    return "changed.safetensors"


def test_weight_file_is_self_contained(cli, trained, color_dataset):
    shutil.copy(trained / "best.safetensors", "moved.safetensors")
    score = cli("eval", "moved.safetensors", "--data", color_dataset / "val", "--json", "--batch-size", 5).json
    assert score == {
        "images": 12,
        "unreadable": 0,
        "overlap": 0,
        "top1": 100,
        "top5": None,
        "loss": pytest.approx(0.1, abs=0.3),
    }
    info = cli("info", "moved.safetensors", "--json").json
    assert (info["model"], info["classes"], info["format_version"]) == ("shufflenet_v2", ["blue", "green", "red"], 2)
    assert "blue, green, red" in cli("info", trained).out


class ExecutingPickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_invalid_weight_files_are_rejected(cli, trained):
    content = (trained / "best.safetensors").read_bytes()
    Path("truncated.safetensors").write_bytes(content[: len(content) // 2])
    Path("pickle.pt").write_bytes(pickle.dumps(ExecutingPickle()))
    save_file({"weight": torch.zeros(1)}, "foreign.safetensors")
    assert "truncated.safetensors is truncated" in cli.error("info", "truncated.safetensors")
    assert "not a safetensors file" in cli.error("info", "pickle.pt")
    assert not Path("executed").exists()
    assert "has no zoo metadata" in cli.error("info", "foreign.safetensors")
    assert "do not exist" in cli.error("eval", "missing", "--data", ".")
    assert "no best.safetensors" in cli.error("eval", ".", "--data", ".")
    assert "Upgrade zoo" in cli.error("info", write_modified_weights(trained, format_version=99, novelty=1))
    assert "metadata is not valid" in cli.error("info", write_modified_weights(trained, preprocess=None))
    assert "do not match" in cli.error("info", write_modified_weights(trained, classes=["a", "b"]))
    assert "NaN" in cli.error(
        "info", write_modified_weights(trained, lambda tensors: tensors["head.linear.bias"].fill_(np.nan))
    )
