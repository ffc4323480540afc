"""Each eager kernel against its reference, in output, gradients and running statistics."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import zoo
from tests.blocks.cases import (
    assert_matches_reference,
    create_input,
    every_block,
    forbid_forward,
    randomize_batch_norms,
)
from zoo import blocks
from zoo.kernels import run_with_kernels
from zoo.kernels.cpu.depthwise import StridedDepthwise

batch_sizes, sides = st.integers(1, 3), st.integers(1, 9)
layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])
TYPES_WITH_KERNELS = (
    *(blocks.ConvBlock, blocks.MaxPool, blocks.ChannelShuffle, blocks.ChannelwiseConv, blocks.CCL, blocks.GM),
    *(blocks.ShuffleUnitV1, blocks.ShuffleUnitV2, nn.BatchNorm2d),
)


def run_kernels_only(module, x):
    with forbid_forward(*TYPES_WITH_KERNELS):
        return run_with_kernels(module, x)


@every_block
def test_block_runs_through_its_kernel(channels, create_block):
    block = randomize_batch_norms(create_block()).double()
    assert_matches_reference(run_kernels_only, block, create_input(3, channels, 7, 6))


@pytest.mark.parametrize("name", zoo.list_models())
@pytest.mark.parametrize("is_training", [True, False])
def test_network(name, is_training):
    model = zoo.create_model(name, 7, width=0.5).double().to(memory_format=torch.channels_last).train(is_training)
    forward = run_kernels_only if is_training else run_with_kernels
    assert_matches_reference(forward, model, create_input(3, 3, 65, 65), rtol=1e-6, atol=1e-6)


@given(batch_sizes, st.integers(1, 8), st.integers(1, 7), sides, sides, layouts)
def test_shuffle_preserves_the_layout(batch_size, groups, group_channels, height, width, layout):
    shuffle, x = (
        blocks.ChannelShuffle(groups),
        create_input(batch_size, groups * group_channels, height, width, layout=layout),
    )
    assert run_kernels_only(shuffle, x).is_contiguous(memory_format=layout)
    assert_matches_reference(run_kernels_only, shuffle, x)


@given(batch_sizes, st.integers(1, 8), st.integers(1, 70), st.integers(0, 90), sides, sides, layouts)
def test_channelwise_conv(batch_size, groups, group_channels, padding, height, width, layout):
    conv = blocks.GCWConv(groups, kernel_size=groups + padding).double()
    x = create_input(batch_size, groups * group_channels, height, width, layout=layout)
    assert_matches_reference(run_kernels_only, conv, x)


@pytest.mark.parametrize(("channels", "groups", "length"), [(1024, 1, 64), *((512, g, 8) for g in (1, 2, 4, 8))])
def test_channelwise_conv_at_the_papers_sizes(channels, groups, length):
    conv = blocks.ChannelwiseConv(length, groups).double()
    assert_matches_reference(run_kernels_only, conv, create_input(2, channels, 3, 3))


@given(batch_sizes, st.integers(1, 40), st.integers(0, 40), sides, sides, sides, layouts)
def test_classification_layer(batch_size, classes, extra_channels, size, height, width, layout):
    head = blocks.CCL(classes + extra_channels, classes, size).double()
    x = create_input(batch_size, classes + extra_channels, height, width, layout=layout)
    assert_matches_reference(run_kernels_only, head, x)


@given(st.integers(2, 8), st.integers(1, 70), sides, sides, st.sampled_from([None, "relu", "relu6"]), st.booleans())
def test_batch_norm(batch_size, channels, height, width, activation, is_cumulative):
    block = randomize_batch_norms(blocks.ConvBlock(nn.Identity(), channels, activation)).double()
    block.norm.momentum = None if is_cumulative else 0.1
    for _ in range(2):
        assert_matches_reference(run_kernels_only, block, 3 * create_input(batch_size, channels, height, width) + 2)


def test_batch_norm_keeps_float32_statistics_for_bf16_input():
    x = (torch.randn(8, 58, 12, 12) + 20).bfloat16().contiguous(memory_format=torch.channels_last)
    block, reference = blocks.ConvBlock(nn.Identity(), 58, None), nn.BatchNorm2d(58)
    run_kernels_only(block, x)
    reference(x.float())
    torch.testing.assert_close(block.norm.state_dict(), reference.state_dict())


@given(batch_sizes, st.integers(1, 20), sides, sides)
def test_strided_depthwise(batch_size, channels, height, width):
    conv, x = blocks.DepthwiseConv(channels, 2).double(), create_input(batch_size, channels, height, width)
    assert_matches_reference(lambda conv, x: StridedDepthwise.apply(x, conv.weight), conv, x)


def test_strided_depthwise_kernel_runs_for_bf16():
    y = run_with_kernels(blocks.DepthwiseConv(8, 2), create_input(2, 8, 6, 6).bfloat16())
    assert y.grad_fn.name() == "StridedDepthwiseBackward"


@pytest.mark.parametrize("side", [1, 2, 3, 8])
@pytest.mark.parametrize(
    "layer", [blocks.DepthwiseConv(32), blocks.DepthwiseConv(32, 2), blocks.GCWConv(2), blocks.ChannelwiseConv(64)]
)
def test_bf16_gradients_on_small_maps_do_not_read_out_of_bounds(layer, side):
    count = 4 * side * side * 32
    memory = torch.full((3 * count,), torch.nan, dtype=torch.bfloat16)
    x = memory[count : 2 * count].normal_().view(4, side, side, 32).permute(0, 3, 1, 2).requires_grad_()
    with torch.autocast("cpu"), forbid_forward(type(layer)):
        y = run_with_kernels(layer, x)
    gradients = [torch.autograd.grad(y.square().sum(), (x, layer.weight)) for y in (y.float(), layer(x.float()))]
    for actual, expected in zip(*gradients, strict=True):
        assert (actual - expected).abs().max() < 0.03 * expected.abs().max()


@given(batch_sizes, st.integers(1, 30), sides, sides)
def test_max_pool(batch_size, channels, height, width):
    assert_matches_reference(run_kernels_only, blocks.MaxPool(), create_input(batch_size, channels, height, width))


def test_changed_pool_geometry_is_respected():
    pool, x = blocks.MaxPool(), create_input(2, 4, 8, 8)
    pool.stride = 1
    torch.testing.assert_close(run_with_kernels(pool, x), F.max_pool2d(x, 3, 1, 1))
