"""The compiled path of CUDA runs, as far as a CPU can exercise it."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from zoo.config import load_config
from zoo.device import DeviceContext
from zoo.training.compilation import select_sizes_to_compile
from zoo.training.schedule import Schedule

SMALL_MODEL = ("model.name=channelnet_v3", "model.width=0.25", "precision=fp32", "optim.name=sgd", "optim.lr=0.001")


@pytest.mark.parametrize(
    ("device", "steps_per_epoch", "sizes"),
    [("cuda", 50, set()), ("cuda", 2000, {64, 96}), ("cuda", 5000, {64, 96, 128}), ("cpu", 5000, set())],
)
def test_only_sizes_that_run_long_enough_on_cuda_are_compiled(device, steps_per_epoch, sizes):
    config = load_config("default", ["train.epochs=30", "train.start_scale=0.5", "train.grow_until=0.75"])
    schedule = Schedule(config.train, config.optim, 128, steps_per_epoch)
    assert select_sizes_to_compile(schedule, DeviceContext(torch.device(device), "bf16")) == sizes


def test_compiled_progressive_resizing_matches_eager(cli, color_dataset, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    overrides = (*SMALL_MODEL, "data.image_size=48", "train.start_scale=0.8", "train.grow_until=0.5")
    log = cli.train(color_dataset, *overrides, "train.compile=true", out="compiled").err
    assert "Compiling for 40 px" in log
    assert "Compiling for 48 px" in log
    assert "failed" not in log
    cli.train(color_dataset, *overrides, out="eager")
    compiled, eager = (load_file(f"{run}/last.safetensors") for run in ("compiled", "eager"))
    torch.testing.assert_close(compiled, eager, atol=5e-3, rtol=5e-2)


def test_compiler_failure_falls_back_to_eager(cli, color_dataset, monkeypatch):
    def raise_compiler_error(graph, inputs):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=raise_compiler_error))
    assert cli.train(color_dataset, *SMALL_MODEL, "train.compile=true").err.count("Training without torch.compile") == 1
