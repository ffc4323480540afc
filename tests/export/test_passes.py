import pytest
import torch
from torch import nn

import zoo
from tests.publishers import randomize_batch_norm
from zoo.device import DeviceContext
from zoo.export.passes import rewrite_for_export
from zoo.export.verification import generate_probe_images
from zoo.models.counts import count_parameters
from zoo.preprocess import Normalizer, Preprocess

PREPROCESS = Preprocess(image_size=72, resize=72, mean=(0.3, 0.5, 0.6), std=(0.2, 0.3, 0.4))
NETWORKS = [
    *(("shufflenet_v1", {"groups": groups}) for groups in (1, 2, 3, 4, 8)),
    ("shufflenet_v1", {"width": 0.25, "shortcut_first": False}),
    ("shufflenet_v1", {"groups": 1, "width": 0.75, "shortcut_first": False}),
    ("shufflenet_v1", {"groups": 4, "width": 0.7, "shuffle": False, "stem_stride": 2}),
    *(("shufflenet_v2", {"width": width}) for width in (0.5, 1.0, 1.5, 2.0)),
    ("channelnet_v1", {"width": 0.25, "groups": 8}),
    ("channelnet_v2", {"width": 0.3, "groups": 1}),
    ("channelnet_v3", {"width": 0.5, "image_size": 72}),
    ("channelnet_v3", {"width": 0.27, "groups": 4}),
    ("mobilenet_v1", {"width": 0.25}),
]


@pytest.mark.parametrize(("name", "options"), NETWORKS, ids=str)
def test_rewrite_preserves_the_logits(name, options):
    model, pixels = randomize_batch_norm(zoo.create_model(name, 7, **options), 72), generate_probe_images(72)
    with torch.no_grad():
        expected = model(Normalizer(PREPROCESS, DeviceContext.choose("cpu"))(pixels))
    tolerance = (expected[0] - expected[1]).abs().max().item() / 500
    for for_int8 in (False, True):
        actual = rewrite_for_export(model, PREPROCESS, for_int8)(pixels.float())
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", zoo.list_models())
def test_rewrite_leaves_only_conv2d_and_adds_few_parameters(name):
    model = zoo.create_model(name)
    graph = rewrite_for_export(model, Preprocess(image_size=224, resize=256))
    layer_types = {type(layer) for layer in graph.modules() if list(layer.parameters(recurse=False))}
    assert layer_types == {nn.Conv2d}
    assert count_parameters(graph) < (1.2 if name.startswith("shufflenet") else 1.01) * count_parameters(model)


def test_denormal_weights_become_zero():
    model = zoo.create_model("shufflenet_v2", 2, width=0.5)
    model.stem[0].conv.weight.data[0] = 1e-39
    assert not next(rewrite_for_export(model, PREPROCESS).parameters())[0].any()
