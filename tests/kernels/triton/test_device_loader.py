import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.kernels.triton.helpers import DEVICE
from tests.training.helpers import create_components
from zoo.data.device_loader import ResidentLoader, StreamingLoader
from zoo.data.loader import BatchRequest
from zoo.data.worker_loader import WorkerLoader
from zoo.device import DeviceContext

pytestmark = pytest.mark.triton
REQUESTS = [BatchRequest(step, size) for step, size in enumerate((11, 11, 16, 16))]


@pytest.fixture(autouse=True)
def write_images():
    """Noise, in which a misplaced tap shows, at sizes that need upscaling and downscaling. One file is unreadable."""
    rng = np.random.default_rng(0)
    for index, size in enumerate([(9, 7), (30, 13), (16, 16), (21, 34), (40, 33), (12, 25)] * 2):
        (directory := Path("data", "train" if index < 10 else "val", "ab"[index % 2])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)).save(directory / f"{index}.png")
    Path("data/train/a/empty.png").touch()


def load_batches(expected_type, overrides):
    settings = {"model.width": 0.5, "data.image_size": 16, "train.batch_size": 3, **overrides}
    loader = create_components("default", "data", settings, DeviceContext(DEVICE, "fp32")).loader
    assert type(loader) is expected_type
    return [(images.cpu().int(), labels.cpu()) for images, labels in loader.load_batches(REQUESTS)]


@pytest.mark.parametrize(
    ("loader_type", "mode", "interpolation"),
    [(ResidentLoader, "crop", "bilinear"), (ResidentLoader, "pad", "bicubic"), (StreamingLoader, "pad", "bilinear")],
)
def test_batches_match_the_cpu_loader(loader_type, mode, interpolation, monkeypatch, caplog):
    overrides = {
        "data.resize_mode": mode,
        "data.interpolation": interpolation,
        "data.cache": loader_type is ResidentLoader,
    }
    batches = load_batches(loader_type, overrides)
    assert sum("empty.png" in message for message in caplog.messages) == 1
    monkeypatch.setattr("zoo.training.builder.can_resize_on_device", lambda *_: False)
    for (images, labels), (expected_images, expected_labels) in zip(
        batches, load_batches(WorkerLoader, overrides), strict=True
    ):
        assert torch.equal(labels, expected_labels)
        assert (images - expected_images).abs().max() <= 1


def test_images_that_do_not_fit_are_streamed_with_identical_batches(monkeypatch):
    expected = load_batches(ResidentLoader, {})
    torch.testing.assert_close(load_batches(StreamingLoader, {"data.workers": 1}), expected, rtol=0, atol=0)
    monkeypatch.setattr("zoo.training.memory_budget._MAX_FREE_MEMORY_FRACTION", 0)
    torch.testing.assert_close(load_batches(StreamingLoader, {}), expected, rtol=0, atol=0)


def test_failing_resize_kernel_selects_the_cpu_loader(monkeypatch, caplog):
    def raise_compiler_error(*_):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr("zoo.kernels.triton.crop.resize_crops", raise_compiler_error)
    with caplog.at_level(logging.WARNING):
        assert len(load_batches(WorkerLoader, {})) == len(REQUESTS)
    assert "no C compiler" in caplog.text
