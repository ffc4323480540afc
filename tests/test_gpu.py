"""Training on CUDA. tests/kernels/triton also runs there."""

import copy
import signal
import subprocess
import sys

import pytest
import torch

import zoo
from tests.datasets import ALL_FEATURE_OVERRIDES, have_equal_weights, read_metrics
from tests.training.helpers import before_step
from zoo.config import load_config
from zoo.data.augmentation import TrainAugmentation
from zoo.data.loader import Batch
from zoo.kernels import enable_kernels
from zoo.preprocess import Preprocess
from zoo.training import cuda_graph, kernel_selection

pytestmark = pytest.mark.gpu
CUDA_RUN = ("device=cuda", "train.epochs=12", "train.eval_every=12")
CAPTURED_FEATURES = tuple(setting for setting in ALL_FEATURE_OVERRIDES if "trivial" not in setting)


@pytest.mark.parametrize("name", zoo.list_models())
def test_gradients_match_the_cpu(name):
    cpu_model = zoo.create_model(name, 7, width=0.5).double().to(memory_format=torch.channels_last)
    x = torch.randn(4, 3, 65, 65, dtype=torch.float64).contiguous(memory_format=torch.channels_last)
    gradients = [
        torch.autograd.grad(model(images).square().sum(), list(model.parameters()))
        for model, images in ((enable_kernels(copy.deepcopy(cpu_model).cuda()), x.cuda()), (cpu_model, x))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5, check_device=False)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("name", zoo.list_models())
def test_training_converges_and_eval_repeats_the_score(cli, color_dataset, name, precision):
    assert "on cuda" in cli.train(color_dataset, *CUDA_RUN, f"model.name={name}", f"precision={precision}").err
    gpu_result, cpu_result = (
        cli("eval", "run", "--data", color_dataset, "--json", "--device", device).json for device in ("cuda", "cpu")
    )
    assert gpu_result["top1"] > 90
    assert gpu_result["loss"] == read_metrics("run", "eval")[-1]["loss"]
    assert gpu_result["loss"] == pytest.approx(cpu_result["loss"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "precision"), [("shufflenet_v1", "auto"), ("shufflenet_v2", "auto"), ("channelnet_v3", "fp16")]
)
def test_start_up_check_accepts_the_kernels(cli, color_dataset, name, precision, monkeypatch):
    monkeypatch.setattr(kernel_selection, "MIN_SECONDS_SAVED", 0)
    overrides = f"model.name={name}", f"precision={precision}", "data.image_size=96", "train.batch_size=48"
    assert "a forward and backward pass takes" in cli.train(color_dataset, *CUDA_RUN, *overrides).err


def test_all_augmentations_and_heat_maps(cli, color_dataset):
    cli.train(color_dataset, *ALL_FEATURE_OVERRIDES, *CUDA_RUN)
    assert cli("predict", "run", color_dataset / "val/red/0.png", "--json", "--heatmaps", "maps").json["label"] == "red"


@pytest.mark.parametrize(
    "overrides",
    ["optim.name=sgd", "optim.name=adamw", "precision=fp16", "train.fused=true", "train.fused=true precision=fp16"],
)
def test_replayed_and_resumed_runs_equal_an_eager_run(cli, color_dataset, overrides, monkeypatch):
    settings = *CAPTURED_FEATURES, *CUDA_RUN, *overrides.split()
    cli.train(color_dataset, *settings, out="replayed")
    with before_step(20, lambda _: signal.raise_signal(signal.SIGTERM)):
        assert cli.run("train", *cli.train_arguments(color_dataset, settings, "resumed")).status > 128
    cli("train", "--out", "resumed", "--resume", "data.workers=2")
    assert have_equal_weights("replayed", "resumed")
    monkeypatch.setattr(cuda_graph, "WARMUP_CALL_COUNT", 1000)
    cli.train(color_dataset, *settings, out="eager")
    assert have_equal_weights("replayed", "eager")


def test_compiling_with_progressive_resizing(cli, color_dataset):
    settings = "model.name=mobilenet_v1", "train.compile=true", "train.start_scale=0.75"
    log = cli.train(color_dataset, *CUDA_RUN, *settings).err
    assert (log.count("Compiling"), "failed" in log) == (2, False)
    assert cli("eval", "run", "--data", color_dataset, "--json", "--device", "cpu").json["top1"] > 90


def test_augmentation_matches_the_cpu():
    config = load_config("default", ALL_FEATURE_OVERRIDES).augment
    augment = TrainAugmentation(config, Preprocess(image_size=32, resize=32), 5, seed=0)
    images, labels = torch.randint(256, (64, 3, 32, 32), dtype=torch.uint8), torch.randint(5, (64,))
    actual, expected = augment(0, Batch(images.cuda(), labels.cuda())), augment(0, Batch(images, labels))
    assert (actual[0].cpu() - expected[0]).abs().mean() < 0.1
    torch.testing.assert_close(actual[1].cpu(), expected[1])


def test_run_moves_between_the_cpu_and_all_gpus(cli, color_dataset):
    cli.train(color_dataset)
    resume = "train", "--out", "run", "--resume"
    subprocess.run(
        [sys.executable, "-m", "zoo", *resume, "--processes=gpus", "device=cuda", "train.epochs=11"], check=True
    )
    cli(*resume, "device=cpu", "train.epochs=12")
    assert read_metrics("run", "eval")[-1]["top1"] > 90
