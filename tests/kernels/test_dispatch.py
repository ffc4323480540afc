"""PyTorch's tools work on every network, with and without `enable_kernels`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torchvision.models.feature_extraction import create_feature_extractor

import zoo
from tests.blocks.cases import forbid_forward
from zoo import blocks
from zoo.kernels import enable_kernels

every_model = pytest.mark.parametrize("name", zoo.list_models())
with_and_without_kernels = pytest.mark.parametrize(
    "prepare", [enable_kernels, lambda model: model], ids=["kernels", "plain"]
)


def create_model(name="shufflenet_v2"):
    return zoo.create_model(name, 5, width=0.5).to(memory_format=torch.channels_last)


def create_images():
    return torch.randn(2, 3, 64, 64).contiguous(memory_format=torch.channels_last)


@every_model
@with_and_without_kernels
def test_create_feature_extractor(name, prepare):
    model, x = prepare(create_model(name)).eval(), create_images()
    features = create_feature_extractor(model, {"stages.0": "first", "stages.2": "last"})(x)
    torch.testing.assert_close(features, {"first": model.stages[0](model.stem(x)), "last": model.features(x)})


@every_model
@with_and_without_kernels
def test_all_batch_norm_hooks_fire(name, prepare):
    model, forward_calls, backward_calls = prepare(create_model(name)), [], []
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.register_forward_hook(lambda layer, *_: forward_calls.append(layer))
        norm.register_full_backward_hook(lambda layer, *_: backward_calls.append(layer))
    model(create_images()).sum().backward()
    assert set(forward_calls) == set(backward_calls) == set(norms)


def test_global_hooks_fire():
    model, calls = enable_kernels(create_model()), set()
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: calls.add(layer)):
        model(create_images())
    assert calls == set(model.modules())


@with_and_without_kernels
def test_pruned_layers_train(prepare):
    model = prepare(create_model())
    block = model.stages[0][1].branch[0]
    for layer in (block.conv, block.norm):
        prune.random_unstructured(layer, "weight", 0.5)
    for _ in range(2):
        model(create_images()).sum().backward()
    for layer in (block.conv, block.norm):
        assert layer.weight_orig.grad[layer.weight_mask == 1].any()
        assert not layer.weight_orig.grad[layer.weight_mask == 0].any()


@pytest.mark.parametrize("name", ["shufflenet_v2"])
def test_post_training_quantization(name):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model, x = zoo.create_model(name, 5, width=0.5).eval(), torch.randn(2, 3, 32, 32)
    for stage in model.stages:
        del stage[2:-1]
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(xnnpack_quantizer.get_symmetric_quantization_config())
    observed = prepare_pt2e(torch.export.export(copy.deepcopy(model), (x,)).module(), quantizer)
    observed(x)
    quantized, expected = convert_pt2e(observed), model(x)
    assert any(tensor.dtype == torch.int8 for tensor in quantized.state_dict().values())
    assert (quantized(x) - expected).norm() < 0.2 * expected.norm()


def test_subclass_keeps_its_forward():
    class DoubledGM(blocks.GM):
        def forward(self, x):
            return 2 * super().forward(x)

    model, x = nn.Sequential(blocks.GM(8), DoubledGM(8)), torch.randn(2, 8, 5, 5)
    torch.testing.assert_close(enable_kernels(copy.deepcopy(model))(x), model(x))


def test_blocks_inside_a_custom_module_use_the_kernels():
    model = enable_kernels(nn.ModuleDict({"mixer": blocks.GCWConv(2)}))
    with forbid_forward(blocks.ChannelwiseConv):
        assert model["mixer"](torch.randn(2, 8, 3, 3)).shape == (2, 8, 3, 3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_uses_its_own_parameters(clone):
    model = enable_kernels(create_model())
    copied = clone(model)
    with forbid_forward(blocks.ShuffleUnitV2):
        copied(create_images()).sum().backward()
    assert list(copied.state_dict()) == list(create_model().state_dict())
    assert all(parameter.grad is not None for parameter in copied.parameters())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_shallow_copy_uses_its_own_modules():
    replica = enable_kernels(create_model())._replicate_for_data_parallel()
    replica.head = nn.Flatten()
    assert replica(create_images()).shape == (2, 1024 * 2 * 2)


def test_loaded_classifier_and_training_use_the_kernels(cli, color_dataset):
    with forbid_forward(blocks.ConvBlock, blocks.ChannelwiseConv):
        cli.train(color_dataset, "model.name=channelnet_v2", "model.width=0.1", out="teacher")
        cli.train(color_dataset, "distil.teacher=teacher")
        assert len(zoo.load("teacher").predict(color_dataset / "val/red/0.png")) == 1


@every_model
@with_and_without_kernels
def test_compiler_captures_one_graph(name, prepare):
    model, x = prepare(create_model(name)), create_images()
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), model(x), rtol=1e-2, atol=1e-2)
