"""The start-up check's tolerances at bf16, with the plain blocks standing in for the fused kernels."""

import pytest
import torch

import zoo
from zoo.device import DeviceContext
from zoo.kernels import run_with_kernels
from zoo.training import kernel_check

LAYER = "stages.1.2.branch.1.conv"


@pytest.mark.parametrize(
    ("corrupt_gradient", "is_accepted"),
    [(torch.clone, True), (torch.zeros_like, False), (torch.neg, False), (lambda grad: grad.flip(0), False)],
)
def test_only_rounding_differences_are_accepted(corrupt_gradient, is_accepted, monkeypatch):
    def run_path(model, images, fused):
        if not fused:
            return run_with_kernels(model, images)
        model.get_submodule(LAYER).weight.register_hook(corrupt_gradient)
        return model(images)

    monkeypatch.setattr(kernel_check, "run_with_kernels", run_path)
    model = zoo.create_model("shufflenet_v2", 5, width=0.5, stem_stride=1).to(memory_format=torch.channels_last)
    images = torch.randn(8, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    mismatch = kernel_check.find_mismatch(model, images, torch.arange(8) % 5, DeviceContext.choose("cpu", "bf16"))
    assert mismatch is None if is_accepted else f"wrong gradients in {LAYER}" in mismatch


def test_fusing_is_rejected_without_a_gpu(cli, color_dataset):
    assert "Set train.fused=null" in cli.train_error(color_dataset, "train.fused=true")
