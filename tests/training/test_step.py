import copy

import pytest
import torch
from torch import nn

import zoo
from tests.training.helpers import CPU, create_schedule
from zoo.data.loader import Batch
from zoo.device import DeviceContext
from zoo.preprocess import Preprocess
from zoo.training.step import TrainStep

# Normalization leaves the inputs unchanged.
IDENTITY = Preprocess(image_size=8, resize=8, mean=(0, 0, 0), std=(1 / 255,) * 3)
LABELS = torch.arange(10) % 3


def run_step(model, overrides, device_context=CPU):
    schedule = create_schedule(f"optim.name=sgd optim.warmup_epochs=0 {overrides}")
    train_step = TrainStep(copy.deepcopy(model), schedule, 10, IDENTITY, device_context)
    images = torch.randn(10, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    return train_step(0, Batch(images, LABELS)), train_step.model.state_dict()


def test_accumulation_matches_a_full_batch_step():
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    torch.testing.assert_close(run_step(model, "train.accumulation=3"), run_step(model, "train.accumulation=1"))


def test_fp16_scales_the_loss_and_unscales_the_step():
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    half, full = (
        run_step(model, "optim.lr=1", DeviceContext.choose("cpu", precision)) for precision in ("fp16", "fp32")
    )
    assert not torch.allclose(full[1]["1.weight"], model[1].weight, atol=0.05)
    torch.testing.assert_close(half, full, atol=0.005, rtol=0)


@pytest.mark.parametrize("name", ["sgd", "muon"])
def test_fp16_overflow_skips_only_that_step(name):
    def train_weights(*input_scales):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 3, 2, bias=False), nn.Flatten())
        images = torch.randn(10, 3, 2, 2) / 4
        schedule = create_schedule(f"optim.name={name} optim.lr=0.1")
        train_step = TrainStep(model, schedule, 10, IDENTITY, DeviceContext.choose("cpu", "fp16"))
        for scale in input_scales:
            train_step(10, Batch(images * scale, LABELS))
        return model[0].weight

    assert torch.equal(train_weights(1e30), train_weights())
    assert not torch.allclose(train_weights(1), train_weights(), atol=1e-3)
    torch.testing.assert_close(train_weights(1e30, 1), train_weights(1), atol=1e-3, rtol=0)


def test_step_runs_the_kernels(monkeypatch):
    root_modules = []
    run_with_kernels = zoo.kernels.run_with_kernels

    def record_call(module, x, fused):
        root_modules.append(module)
        return run_with_kernels(module, x, fused)

    monkeypatch.setattr(zoo.kernels, "run_with_kernels", record_call)
    train_step = TrainStep(zoo.create_model("shufflenet_v2", 3, width=0.5), create_schedule(""), 10, IDENTITY, CPU)
    loss = train_step(0, Batch(torch.randn(10, 3, 32, 32), LABELS))
    assert (loss.isfinite(), bool(root_modules)) == (True, True)
