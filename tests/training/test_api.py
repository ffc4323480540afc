"""`zoo.train`."""

import logging
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import zoo
from tests.datasets import TINY_RUN_OVERRIDES, have_equal_weights, read_metrics
from tests.training.helpers import before_step

OVERRIDES = dict(override.split("=") for override in TINY_RUN_OVERRIDES) | {"train.epochs": 2, "train.eval_every": 1}


def test_train_matches_the_cli_and_reports_each_score(cli, color_dataset, capsys):
    scores, reproduced_losses = [], []

    def record_score(score):
        scores.append(score)
        reproduced_losses.append(zoo.evaluate("api/last.safetensors", color_dataset, device="cpu").loss)

    result = zoo.train("default", color_dataset, "api", overrides=OVERRIDES, on_evaluation=record_score)
    assert capsys.readouterr().out == ""
    assert (result.output_directory, result.last, result.best in scores) == (Path("api"), scores[-1], True)
    rows = read_metrics("api", "eval")
    assert [(score.epoch, score.top1) for score in scores] == [(row["epoch"], row["top1"]) for row in rows]
    assert [score.loss for score in scores] == reproduced_losses
    cli.train(color_dataset, "train.epochs=2", out="cli")
    assert have_equal_weights("api", "cli")


def test_interruption_raises_and_the_run_resumes_from_its_directory(color_dataset):
    with before_step(2, lambda _: signal.raise_signal(signal.SIGINT)), pytest.raises(zoo.TrainingInterrupted) as info:
        zoo.train(data=color_dataset, overrides=OVERRIDES)
    assert (info.value.step, info.value.output_directory) == (2, Path("runs/default"))
    assert zoo.train(output_directory=info.value.output_directory, resume=True).last.epoch == 2


def test_callback_exception_propagates_and_leaves_a_resumable_run(color_dataset):
    with pytest.raises(ZeroDivisionError):
        zoo.train(data=color_dataset, overrides=OVERRIDES, on_evaluation=lambda _: 1 / 0)
    zoo.train(resume=True)
    assert [row["epoch"] for row in read_metrics("runs/default", "eval")] == [1, 2]


def test_train_runs_outside_the_main_thread(color_dataset):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(zoo.train, data=color_dataset, overrides=OVERRIDES).result().last.epoch == 2


def test_train_restores_process_wide_state(color_dataset, monkeypatch):
    def get_state():
        cudnn, logger = torch.backends.cudnn, logging.getLogger("zoo")
        return {
            "threads": torch.get_num_threads(),
            "cudnn": (cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision),
            "rng": torch.get_rng_state().tolist(),
            "handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            "logging": (logger.level, logger.handlers[:], logging.root.handlers[:]),
            # torch sets this variable itself when an optimizer first imports its compiler.
            "environment": os.environ | {"TORCHINDUCTOR_CACHE_DIR": ""},
        }

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr("zoo.training.builder._get_default_thread_count", lambda *_: torch.get_num_threads() + 1)
    expected = get_state()
    zoo.train(data=color_dataset, overrides=OVERRIDES | {"augment.mixup": 0.2, "train.epochs": 1})
    assert get_state() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": None}, "does not set data.root"),
        ({"overrides": {"train.epoch": 1}}, "Did you mean 'train.epochs'"),
        ({"output_directory": "file"}, "is a file"),
        ({"output_directory": "runs/default"}, "contains a previous run"),
        ({"resume": True}, "ambiguous"),
    ],
)
def test_invalid_arguments_raise_without_naming_cli_flags(color_dataset, arguments, message):
    for path in map(Path, ("file", "runs/default/state.pt", "runs/default-2/state.pt")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with pytest.raises(zoo.ZooError, match=message) as info:
        zoo.train(**{"data": color_dataset} | arguments)
    assert not re.search(r"--\w", str(info.value))
