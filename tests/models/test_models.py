import pytest
import torch
from torch import nn

import zoo
from scripts.benchmarks.peers import create_peer_network

COUNTS = [
    ("shufflenet_v1 groups=1", 1_531_936, 143.1),
    ("shufflenet_v1 groups=2", 1_733_848, 140.8),
    ("shufflenet_v1 groups=3", 1_865_728, 137.5),
    ("shufflenet_v1 groups=4", 1_968_344, 134.3),
    ("shufflenet_v1 groups=8", 2_434_768, 138.4),
    ("shufflenet_v1 groups=3 width=0.5", 718_324, 37.6),
    ("shufflenet_v2 width=0.5", 1_366_792, 40.5),
    ("shufflenet_v2 width=1.0", 2_278_604, 144.9),
    ("shufflenet_v2 width=1.5", 3_503_624, 295.8),
    ("shufflenet_v2 width=2.0", 7_393_996, 583.3),
    ("mobilenet_v1", 4_231_976, 568.7),
    ("channelnet_v1", 3_703_432, 468.5),
    ("channelnet_v2", 2_654_920, 420.3),
    ("channelnet_v3", 1_631_145, 420.5),
]
every_model = pytest.mark.parametrize("name", zoo.list_models())


def randomize_weights(model):
    """Random BatchNorm parameters and statistics, so that a misplaced channel shows in the logits."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.running_var):
                nn.init.uniform_(tensor, 0.7, 1.5)
            for tensor in (layer.bias, layer.running_mean):
                nn.init.normal_(tensor, std=0.2)
    return model.double().eval()


def assert_same_logits(model, peer, size):
    """Both networks list their tensors in the same order."""
    model.double().eval().load_state_dict(dict(zip(model.state_dict(), peer.state_dict().values(), strict=True)))
    x = torch.randn(2, 3, size, size, dtype=torch.float64)
    expected = peer(x)
    assert (expected[0] - expected[1]).abs().max() > 1e-6
    for layout in (torch.contiguous_format, torch.channels_last):
        torch.testing.assert_close(model(x.contiguous(memory_format=layout)), expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(("model", "parameters", "million_macs"), COUNTS)
def test_counts(cli, model, parameters, million_macs):
    info = cli("info", *model.split(), "--json").json
    assert (info["parameters"], round(info["macs"] / 1e6, 1)) == (parameters, million_macs)


@pytest.mark.parametrize("width", [0.5, 1.0, 1.5, 2.0])
def test_shufflenet_v2_gives_torchvisions_logits(width):
    peer = randomize_weights(create_peer_network("shufflenet_v2", width=width))
    assert_same_logits(zoo.create_model("shufflenet_v2", width=width), peer, size=71)


@pytest.mark.parametrize("groups", [1, 2, 3, 4, 8])
def test_shufflenet_v1_gives_pytorchcvs_logits(groups):
    peer = randomize_weights(create_peer_network("shufflenet_v1", groups=groups))
    assert_same_logits(zoo.create_model("shufflenet_v1", groups=groups, shortcut_first=False), peer, size=64)


@pytest.mark.parametrize("option", ["shuffle", "shortcut_first"])
def test_shufflenet_v1_switches_change_the_function_and_not_the_tensors(option):
    default = randomize_weights(zoo.create_model("shufflenet_v1", width=0.25))
    switched = zoo.create_model("shufflenet_v1", width=0.25, **{option: False}).double().eval()
    switched.load_state_dict(default.state_dict())
    x = torch.randn(1, 3, 64, 64, dtype=torch.float64)
    assert not torch.allclose(default(x), switched(x))


@every_model
@pytest.mark.parametrize(("stem_stride", "side"), [(4, 2), (2, 4), (1, 8)])
def test_stem_stride_sets_the_feature_maps_size(name, stem_stride, side):
    model = zoo.create_model(name, 3, width=0.5, stem_stride=stem_stride)
    assert model.features(torch.randn(2, 3, 64, 64)).shape[2:] == (side, side)


@pytest.mark.parametrize("width", [0.25, 0.33, 0.75, 1.3])
@pytest.mark.parametrize(
    ("name", "groups"), [*(("shufflenet_v1", g) for g in (1, 2, 3, 4, 8)), *(("channelnet_v3", g) for g in (1, 4, 8))]
)
def test_any_width_with_any_groups(name, groups, width):
    assert zoo.create_model(name, 5, width=width, groups=groups)(torch.randn(2, 3, 32, 32)).shape == (2, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shufflenet_v3", "Did you mean 'shufflenet_v"),
        ("shufflenet_v1 groups=5", "1, 2, 3, 4, 8"),
        ("shufflenet_v2 width=0.75", "0.5, 1.0, 1.5, 2.0"),
        ("shufflenet_v2 groups=2", "no option 'groups'"),
        ("mobilenet_v1 widht=2", "Did you mean 'width'"),
        ("mobilenet_v1 width=wide", "width is 'wide'"),
        ("mobilenet_v1 width=100", "at most 8"),
        ("channelnet_v3 width=0.5", "1000 classes are more than its 512 channels"),
    ],
)
def test_invalid_models_and_options_are_rejected(cli, arguments, message):
    assert message in cli.error("info", *arguments.split())


def test_list(cli):
    listing = cli("list", "--json").json
    assert [model["name"] for model in listing["models"]] == zoo.list_models()
    assert {"quickstart", "default", "flowers/channelnet_v3"} <= set(listing["configs"])
    assert "shufflenet_v1" in cli("list").out
