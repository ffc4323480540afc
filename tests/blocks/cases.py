"""One small instance of each block, and the comparison with its reference."""

import copy
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest
import torch
from torch import nn

from tests.oracles import run_reference
from zoo import blocks

# The input channel count and a constructor, by test ID.
BLOCK_CASES = {
    "stem": (3, lambda: blocks.ConvBlock.stem(10, 2, "relu")),
    "pointwise": (12, lambda: blocks.ConvBlock.pointwise(12, 18, "relu6", groups=3)),
    "depthwise": (12, lambda: blocks.ConvBlock.depthwise(12, 2)),
    "MaxPool": (12, blocks.MaxPool),
    "ChannelShuffle": (12, lambda: blocks.ChannelShuffle(3)),
    "DWSConv": (12, lambda: blocks.DWSConv(12, 20, stride=2)),
    "GCWConv": (12, lambda: blocks.GCWConv(2)),
    "DWSCWConv": (12, lambda: blocks.DWSCWConv(12, 6)),
    "GM": (12, lambda: blocks.GM(12)),
    "GCWM": (12, lambda: blocks.GCWM(12)),
    "ShuffleUnitV1": (24, lambda: blocks.ShuffleUnitV1(24, 24)),
    "ShuffleUnitV1-stride-2": (12, lambda: blocks.ShuffleUnitV1(12, 36, 2)),
    "ShuffleUnitV1-shortcut-last": (12, lambda: blocks.ShuffleUnitV1(12, 36, 2, shortcut_first=False)),
    "ShuffleUnitV2": (20, lambda: blocks.ShuffleUnitV2(20, 20)),
    "ShuffleUnitV2-stride-2": (12, lambda: blocks.ShuffleUnitV2(12, 22, 2)),
    "LinearHead": (12, lambda: blocks.LinearHead(12, 5)),
    "CCL": (12, lambda: blocks.CCL(12, 5, size=3)),
}
every_block = pytest.mark.parametrize(("channels", "create_block"), BLOCK_CASES.values(), ids=BLOCK_CASES)


def create_input(*shape, layout=torch.channels_last):
    return torch.randn(shape, dtype=torch.float64).contiguous(memory_format=layout).requires_grad_()


def randomize_batch_norms(module):
    """Scales of both signs, large enough that ReLU6 saturates."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight, std=2)
            nn.init.normal_(layer.bias, mean=0.5)
            nn.init.normal_(layer.running_mean, std=0.2)
            nn.init.uniform_(layer.running_var, 0.7, 1.5)
    return module


def compute_results(forward, module, x):
    """The output, the gradients and the buffers, by name."""
    y = forward(module, x)
    leaves = {name: leaf for name, leaf in (("input", x), *module.named_parameters()) if leaf.requires_grad}
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    gradients = torch.autograd.grad(y, list(leaves.values()), grad)
    return {"output": y, **dict(zip(leaves, gradients, strict=True)), **dict(module.named_buffers())}


def assert_matches_reference(forward, module, x, **tolerances):
    expected = compute_results(run_reference, copy.deepcopy(module), x)
    torch.testing.assert_close(compute_results(forward, module, x), expected, **tolerances)


@contextmanager
def forbid_forward(*module_types):
    """Fail if a module of these types runs plainly, and so not through a kernel."""
    with ExitStack() as stack:
        for module_type in module_types:
            error = AssertionError(f"the kernel for {module_type.__name__} did not run")
            stack.enter_context(patch.object(module_type, "forward", side_effect=error))
        yield
