import signal
from functools import partial
from pathlib import Path

import timm
import torch

import zoo
from tests.datasets import STABLE_ACCURACY_OVERRIDES, have_equal_weights, read_metrics, write_dataset
from tests.training.helpers import (
    FRUIT_CLASSES,
    before_step,
    create_components,
    load_first_batch,
    save_untrained_weights,
)
from zoo.config import load_config
from zoo.training.losses import DistillationTarget, compute_loss
from zoo.weights import save_weights


def test_student_learns_from_a_teacher_with_reordered_classes(cli, color_dataset, trained):
    classifier = zoo.load(trained)
    for tensor in classifier.model.head.state_dict().values():
        tensor.copy_(tensor.roll(1, 0))
    reordered = classifier.metadata.model_copy(update={"classes": ("red", "blue", "green")})
    save_weights(Path("teacher.safetensors"), classifier.model, reordered)
    log = cli.train(
        color_dataset,
        *STABLE_ACCURACY_OVERRIDES,
        "distil.teacher=teacher.safetensors",
        "distil.weight=1",
        "train.epochs=8",
    ).err
    assert ("Adapting" in log, "Teacher teacher.safetensors at 32 px: top-1 100.00%" in log) == (False, True)
    assert read_metrics("run", "eval")[-1]["top1"] > 90


def test_teacher_and_student_normalize_the_same_pixels_separately(color_dataset):
    teacher = save_untrained_weights("mobilenet_v1", ("blue", "green", "red"), width=0.25)
    overrides = "data.image_size=32", "augment.mixup=1", "augment.color_jitter=0.5", f"distil.teacher={teacher}"
    train_step, loader, _ = create_components("default", color_dataset, overrides)
    model_inputs = []
    for model in (train_step.teacher.model, train_step.model):
        model.register_forward_pre_hook(lambda _, inputs: model_inputs.append(inputs[0].permute(0, 2, 3, 1)))
    train_step(0, load_first_batch(loader, train_step.get_input_size(0)))
    teacher_pixels = model_inputs[0] * torch.tensor([0.5, 0.6, 0.7]) + torch.tensor([0.1, 0.2, 0.3])
    student_pixels = model_inputs[1] * torch.tensor([0.229, 0.224, 0.225]) + torch.tensor([0.485, 0.456, 0.406])
    torch.testing.assert_close(teacher_pixels, student_pixels)


def test_timm_teacher_is_adapted_once_and_the_run_resumes_exactly(cli, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name, drop_rate=0.1))
    write_dataset("data", FRUIT_CLASSES, train=16, val=4)
    overrides = "distil.teacher=timm/test_resnet.r160_in1k", "distil.adapt_epochs=20", "distil.adapt_lr=0.02"
    get_arguments = partial(cli.train_arguments, "data", [*overrides, "train.epochs=2"])
    assert "at 40 px: top-1 100.00%" in cli("train", *get_arguments("uninterrupted")).err
    with before_step(3, lambda _: signal.raise_signal(signal.SIGTERM), is_student=True):
        assert cli.run("train", *get_arguments("run")).status == 143
    assert "Adapting" not in cli("train", *get_arguments("run"), "--resume").err
    assert have_equal_weights("uninterrupted", "run")


def test_zoo_teacher_is_adapted_to_other_classes(cli, trained):
    write_dataset("data", FRUIT_CLASSES, train=16, val=4)
    log = cli.train("data", f"distil.teacher={trained}", "distil.adapt_epochs=8").err
    assert ("Adapting" in log, "at 32 px: top-1 100.00%" in log) == (True, True)


def test_loss_matches_the_distillation_formula():
    config = load_config("default", ["distil.weight=0.75", "distil.temperature=2"]).distil
    student, teacher = torch.zeros(1, 2), torch.tensor([[81.0, 1.0]]).log()
    softened = torch.tensor([0.9, 0.1])
    expected = 0.25 * torch.tensor(2.0).log() + 0.75 * 4 * (softened * (softened / 0.5).log()).sum()
    torch.testing.assert_close(
        compute_loss(student, torch.tensor([1]), 0, DistillationTarget(teacher, config)), expected
    )


def test_teacher_divergence_names_its_learning_rate(cli, trained):
    write_dataset("data", FRUIT_CLASSES, train=16, val=1)
    assert "Lower distil.adapt_lr" in cli.train_error("data", f"distil.teacher={trained}", "distil.adapt_lr=1e30")
