"""Each fused kernel against an independent float64 reference, with odd sizes and BatchNorm scales of both signs."""

import pytest
import torch
from torch import nn

from tests.blocks.cases import BLOCK_CASES, every_block, randomize_batch_norms
from tests.kernels.triton.helpers import DEFAULT_DTYPE, DEVICE, assert_fused_matches_reference, create_input
from zoo import blocks
from zoo.blocks import ConvBlock
from zoo.kernels import run_with_kernels

pytestmark = pytest.mark.triton


def create_sequence(*modules):
    return randomize_batch_norms(nn.Sequential(*modules))


@every_block
def test_block_after_a_deferred_input(channels, create_block):
    producers = [] if channels == 3 else [ConvBlock.pointwise(5, channels, "relu6")]
    assert_fused_matches_reference(
        create_sequence(*producers, create_block()), create_input(3, 5 if producers else 3, 7, 6)
    )


@pytest.mark.parametrize("name", ["depthwise", "MaxPool", "GCWM", "ShuffleUnitV1-stride-2", "ShuffleUnitV2"])
def test_block_on_a_plain_input(name):
    channels, create_block = BLOCK_CASES[name]
    assert_fused_matches_reference(create_sequence(create_block()), create_input(2, channels, 4, 5))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 41)])
def test_stem_pool_and_depthwise_at_odd_sizes(size, stride):
    model = create_sequence(ConvBlock.stem(9, stride, None), blocks.MaxPool(), blocks.DepthwiseConv(9, stride))
    assert_fused_matches_reference(model, create_input(5, 3, *size))


@pytest.mark.parametrize(("inputs", "outputs"), [(70, 70), (530, 20), (20, 530)])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_wide_layers(inputs, outputs, activation):
    """Several channel blocks, and the cuBLAS forms of each pass."""
    model = create_sequence(ConvBlock.depthwise(inputs, 1, activation), ConvBlock.pointwise(inputs, outputs, "relu"))
    assert_fused_matches_reference(model, create_input(2, inputs, 3, 3))


def test_programs_loop_over_many_rows():
    model = create_sequence(
        ConvBlock.stem(64, 1, "relu"), ConvBlock.depthwise(64, 1), ConvBlock.pointwise(64, 8, "relu")
    )
    assert_fused_matches_reference(model, create_input(9, 3, 3, 37))


def test_consecutive_shuffle_units_v2():
    units = blocks.ShuffleUnitV2(6, 22, 2), blocks.ShuffleUnitV2(22, 22), blocks.ShuffleUnitV2(22, 22)
    assert_fused_matches_reference(create_sequence(*units, blocks.ShuffleUnitV2(22, 32, 2)), create_input(4, 6, 7, 5))


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)])
def test_half_precision(dtype):
    units = blocks.ShuffleUnitV1(12, 24, 2), blocks.ShuffleUnitV2(24, 24), blocks.GCWM(24)
    model = nn.Sequential(ConvBlock.stem(12, 1, "relu"), *units)
    assert_fused_matches_reference(model, create_input(4, 3, 7, 9), dtype)


@pytest.mark.parametrize("outputs", [8, 520])
def test_correction_below_half_an_ulp_reaches_the_weight_gradient(outputs):
    """BatchNorm's correction shrinks as the batch grows, and rounding must not discard it."""
    from zoo.kernels.triton.deferred import Deferred
    from zoo.kernels.triton.pointwise import convolve_pointwise

    x = torch.ones(2, 16, 16, 8, dtype=torch.float16, device=DEVICE)
    weight = torch.zeros(outputs, 8, device=DEVICE, requires_grad=True)
    y, moments = convolve_pointwise(Deferred(x, 8), weight, needs_moments=True)
    half_grad = 1 + torch.rand_like(y[:1])
    intercept = 2**-13
    ((y * torch.cat((half_grad, -half_grad))).float().sum() + intercept * moments[:, 1].sum()).backward()
    assert float(weight.grad.mean()) == pytest.approx(512 * intercept, rel=0.15)


@pytest.mark.parametrize("is_trainable", [True, False])
def test_batch_norm_in_evaluation_mode(is_trainable):
    model = create_sequence(ConvBlock.stem(12, 1, "relu"), blocks.ShuffleUnitV1(12, 24, 2), blocks.DWSConv(24, 8))
    model[:2].eval().requires_grad_(is_trainable)
    assert_fused_matches_reference(model, create_input(3, 3, 5, 4))


def test_modules_without_a_kernel_run_between_fused_neighbors():
    cumulative, hooked, calls = ConvBlock.depthwise(12, 1, "relu"), blocks.ShuffleUnitV2(12, 12), []
    cumulative.norm.momentum = None
    hooked.branch[2].norm.register_forward_hook(lambda *_: calls.append(1))
    large_kernel = ConvBlock(nn.Conv2d(12, 12, 5, padding=2, bias=False), 12, "relu")
    model = create_sequence(blocks.DWSConv(6, 12), large_kernel, cumulative, nn.SiLU(), hooked, blocks.DWSConv(12, 6))
    assert_fused_matches_reference(model, create_input(3, 6, 4, 5), is_fully_fused=False)
    assert len(calls) == 2  # The reference and the fused run.


def test_tensors_beyond_32_bit_offsets_run_plainly(monkeypatch):
    monkeypatch.setattr("zoo.kernels.triton.fused.MAX_ELEMENT_COUNT", 1000)
    monkeypatch.setattr("zoo.kernels.triton.fused.convolve_depthwise", None)
    model = create_sequence(ConvBlock.pointwise(8, 8, "relu"), ConvBlock.pointwise(8, 32, "relu"), blocks.GM(32))
    assert_fused_matches_reference(model, create_input(3, 8, 4, 5), is_fully_fused=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_reaches_the_output():
    model = nn.Sequential(ConvBlock.stem(8, 1, "relu6"), blocks.MaxPool(), blocks.DWSConv(8, 8)).to(DEVICE)
    x = torch.randn(2, 3, 4, 4, device=DEVICE)
    x[0, 0, 0, 0] = torch.nan
    with torch.autocast(DEVICE.type, DEFAULT_DTYPE, enabled=torch.float32 != DEFAULT_DTYPE):
        assert run_with_kernels(model, x, fused=True).isnan().all()
