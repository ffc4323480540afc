"""Whole runs through the CLI on the fused kernels and the device loader, with shortened networks."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.datasets import have_equal_weights, read_metrics, write_dataset
from tests.kernels.triton.helpers import DEVICE, require_fused_kernels
from tests.training.helpers import before_step
from zoo.models.shufflenet_v2 import CHANNELS
from zoo.training import kernel_check, kernel_selection
from zoo.training.checkpoint import load_checkpoint
from zoo.training.step import TrainStep
from zoo.weights import ModelMetadata

pytestmark = pytest.mark.triton
SMALL_RUN = (
    *(f"device={DEVICE}", f"precision={'fp16' if DEVICE.type == 'cuda' else 'fp32'}", "model.width=0.06"),
    *("data.image_size=16", "model.stem_stride=2", "train.start_scale=1", "train.batch_size=6", "train.bn_images=0"),
    *("optim.name=sgd", "optim.lr=0.001", "model.name=shufflenet_v1"),
)


@pytest.fixture(autouse=True)
def shorten_networks(monkeypatch):
    """The interpreter takes about a tenth of a second per layer and step."""
    build_model = ModelMetadata.build_model

    def build_short_model(metadata):
        model = build_model(metadata)
        for stage in model.stages:
            del stage[2:]
        return model

    monkeypatch.setattr(ModelMetadata, "build_model", build_short_model)
    monkeypatch.setitem(CHANNELS, 0.06, (12, 20, 28, 28))
    write_dataset("data", train=4, val=1)


@pytest.fixture
def fused_steps(monkeypatch):
    """The numbers of the steps that ran on the fused kernels, in which no other path may run."""
    steps, call = [], TrainStep.__call__

    def call_and_record(train_step, step, batch):
        if not train_step.fused or train_step.teacher:
            return call(train_step, step, batch)
        steps.append(step)
        with require_fused_kernels():
            return call(train_step, step, batch)

    monkeypatch.setattr(TrainStep, "__call__", call_and_record)
    return steps


@pytest.fixture
def check_every_run(monkeypatch):
    """No run is too short for the check, and the fused path wins its timing."""
    monkeypatch.setattr(kernel_selection, "MIN_SECONDS_SAVED", 0)
    monkeypatch.setattr(kernel_check, "_measure_seconds", lambda *arguments: 1 if arguments[-1] else 2)


def train(cli, *overrides, out="run"):
    return cli.train("data", *SMALL_RUN, *overrides, out=out).err


def assert_similar_runs(*runs):
    tolerance = 0.05 if DEVICE.type == "cuda" else 1e-3
    losses = [[row["loss"] for row in read_metrics(run, "train")] for run in runs]
    assert losses[0] == pytest.approx(losses[1], abs=tolerance)
    torch.testing.assert_close(*(load_file(f"{run}/last.safetensors") for run in runs), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", ["shufflenet_v1", "shufflenet_v2", "channelnet_v3"])
def test_fused_steps_match_unfused_steps(cli, name, fused_steps):
    overrides = f"model.name={name}", "augment.mixup=1", "augment.color_jitter=0.2"
    assert "cached on the device" in train(cli, *overrides, "train.fused=true", out="fused")
    train(cli, *overrides, "train.fused=false", out="unfused")
    assert fused_steps == [0, 1]
    assert_similar_runs("fused", "unfused")


def test_frozen_layers_accumulation_and_distillation(cli):
    train(cli, out="source")
    overrides = "model.pretrained=source", "model.freeze=2", "train.accumulation=2", "distil.teacher=source"
    for fused in ("true", "false"):
        train(cli, *overrides, "train.batch_size=12", f"train.fused={fused}", out=fused)
    assert_similar_runs("true", "false")
    assert not have_equal_weights("true", "false")


@pytest.mark.usefixtures("check_every_run")
def test_check_selects_the_fused_path_and_changes_nothing(cli, fused_steps, monkeypatch):
    log = train(cli)
    assert "Compiling the fused kernels" in log
    assert "Using the fused kernels" in log
    assert fused_steps == [0, 1]

    monkeypatch.setattr(kernel_selection, "check_fused_kernels", None)  # The result is cached.
    with before_step(1, lambda _: signal.raise_signal(signal.SIGTERM)):
        assert cli.run("train", *cli.train_arguments("data", SMALL_RUN, "resumed")).status == 128 + signal.SIGTERM
    assert load_checkpoint(Path("resumed/state.pt")).state.kernels.fused
    shutil.rmtree("cache/kernels")  # The run state has the choice.
    cli("train", "--out", "resumed", "--resume")
    assert have_equal_weights("run", "resumed")


@pytest.mark.usefixtures("check_every_run")
def test_wrong_kernel_selects_the_unfused_path(cli, fused_steps, monkeypatch):
    from zoo.kernels.triton import depthwise

    get_indices = depthwise._get_gradient_indices

    def get_transposed_indices(channels, device):
        indices = get_indices(channels, device)
        return torch.cat((indices[: -9 * channels], indices[-9 * channels :].view(-1, 3, 3).mT.flatten()))

    monkeypatch.setattr(depthwise, "_get_gradient_indices", get_transposed_indices)
    assert "Using the unfused kernels: the fused kernels give wrong gradients" in train(cli)
    assert not fused_steps


@pytest.mark.usefixtures("check_every_run")
def test_compile_error_selects_the_unfused_path_and_is_not_cached(cli, fused_steps, monkeypatch):
    def raise_compiler_error(*_arguments, **_options):
        raise RuntimeError("out of shared memory")

    monkeypatch.setattr("zoo.kernels.triton.fused.convolve_pointwise", raise_compiler_error)
    assert "the fused kernels failed with RuntimeError('out of shared memory')" in train(cli)
    assert not fused_steps
    assert not list(Path("cache").glob("kernels/*"))


@pytest.mark.usefixtures("check_every_run")
def test_slower_kernels_select_the_unfused_path(cli, fused_steps, monkeypatch):
    monkeypatch.setattr(kernel_check, "find_mismatch", lambda *_: None)
    monkeypatch.setattr(kernel_check, "_measure_seconds", lambda *arguments: 2 if arguments[-1] else 1)
    assert "Using the unfused kernels: a forward and backward pass takes" in train(cli)
    assert not fused_steps


def test_short_run_skips_compilation(cli, fused_steps):
    assert "too short to amortize" in train(cli)
    assert not fused_steps
