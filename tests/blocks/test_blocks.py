import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.blocks.cases import assert_matches_reference, create_input, every_block, randomize_batch_norms
from zoo import blocks


@every_block
def test_block_matches_its_definition(channels, create_block):
    block = randomize_batch_norms(create_block()).double()
    assert_matches_reference(nn.Module.__call__, block, create_input(3, channels, 7, 6))


@every_block
def test_block_is_traceable(channels, create_block):
    block, x = create_block(), torch.randn(3, channels, 7, 6)
    torch.testing.assert_close(torch.fx.symbolic_trace(block)(x), block(x))


def test_shuffle_of_six_channels_in_two_groups():
    assert blocks.ChannelShuffle(2)(torch.arange(6).view(1, 6, 1, 1)).flatten().tolist() == [0, 3, 1, 4, 2, 5]


@given(st.integers(1, 8), st.integers(1, 20), st.integers(0, 40))
def test_channelwise_conv_with_any_padding(groups, group_channels, padding):
    conv = blocks.GCWConv(groups, kernel_size=groups + padding).double()
    assert_matches_reference(nn.Module.__call__, conv, create_input(2, groups * group_channels, 2, 3))


def test_dwscwconv_has_the_papers_parameter_count():
    block = blocks.DWSCWConv(1024, 64)
    assert block.depthwise.weight.numel() + block.channelwise.conv.weight.numel() == 9 * 1024 + 64


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: blocks.CCL(8, 9), "9 classes are more than its 8 channels"),
        (lambda: blocks.GCWConv(16, 8), "groups must be"),
        (lambda: blocks.GCWConv(2)(torch.zeros(1, 5, 1, 1)), "do not divide"),
        (lambda: blocks.channel_shuffle(torch.zeros(1, 5, 1, 1), 2), "do not divide"),
        (lambda: blocks.ShuffleUnitV1(24, 48), "stride 1"),
        (lambda: blocks.ShuffleUnitV2(24, 48, stride=3), "stride must be"),
    ],
)
def test_invalid_arguments_are_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        build()
