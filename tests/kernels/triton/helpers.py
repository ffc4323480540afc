"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch import nn

from tests.blocks.cases import compute_results, forbid_forward
from tests.oracles import run_reference
from zoo import blocks
from zoo.device import resolve_device
from zoo.kernels import run_with_kernels
from zoo.kernels.eager import EAGER

DEVICE = resolve_device("auto")
# The interpreter has no bf16, and on a GPU the kernels run only under autocast.
DEFAULT_DTYPE = torch.float16 if DEVICE.type == "cuda" else torch.float32
TYPES_WITH_FUSED_KERNELS = (
    *(blocks.ConvBlock, blocks.DepthwiseConv, blocks.ChannelwiseConv, blocks.GCWConv, blocks.MaxPool),
    *(blocks.GM, blocks.GCWM, blocks.ShuffleUnitV1, blocks.ShuffleUnitV2),
)
# The maximum relative error of each result. With 16 bits, rounding moves a few inputs across ReLU's threshold.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.06, torch.bfloat16: 0.25}


@contextmanager
def require_fused_kernels():
    """Fail if a block runs through an eager kernel or plainly."""
    with pytest.MonkeyPatch.context() as patch, forbid_forward(*TYPES_WITH_FUSED_KERNELS, nn.BatchNorm2d):
        for module_type in TYPES_WITH_FUSED_KERNELS:
            patch.delitem(EAGER.kernels, module_type)
        yield


def create_input(*shape):
    """Values that every dtype represents exactly. An RGB image has no gradient."""
    return torch.randn(shape).bfloat16().double().requires_grad_(shape[1] != 3)


def assert_fused_matches_reference(module, x, dtype=DEFAULT_DTYPE, is_fully_fused=True):
    def run_fused(module, x):
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            if not is_fully_fused:
                return run_with_kernels(module, x, fused=True)
            with require_fused_kernels():
                return run_with_kernels(module, x, fused=True)

    expected = compute_results(run_reference, copy.deepcopy(module).double(), x)
    actual = compute_results(run_fused, module.to(DEVICE), x.to(DEVICE, torch.float32))
    for name, reference in expected.items():
        # A BatchNorm's mean and its bias's gradient may be exactly zero, so its other tensors set their tolerance.
        sibling = expected.get(name.replace(".bias", ".weight").replace("_mean", "_var"), reference)
        tolerance = TOLERANCES[dtype] * max(reference.double().norm(), sibling.double().norm())
        assert (actual[name].cpu().double() - reference).norm() <= tolerance, name
