"""`--version`, `--quiet`, `train --json` and shell completion."""

import signal
import sys
from pathlib import Path

import pytest

import zoo
from tests.datasets import read_metrics, write_dataset
from tests.training.helpers import before_step


def test_version_option_prints_the_package_version(cli):
    assert cli("--version").out == f"zoo {zoo.__version__}\n"


@pytest.mark.parametrize("name", zoo.__all__)
def test_every_public_name_resolves(name):
    assert getattr(zoo, name) is not None


def test_shell_completion_completes_commands_and_options(cli, monkeypatch):
    assert "--install-completion" in cli("--help").out
    monkeypatch.setenv("_ZOO_COMPLETE", "complete_bash")
    for words, expected in (("zoo tr", "train"), ("zoo train --res", "--resume")):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert cli().out.split() == [expected]


@pytest.mark.parametrize("command", ["--quiet train", "train -q"])
def test_quiet_prints_only_results_and_warnings(cli, monkeypatch, command):
    write_dataset("data", train=3, val=1)
    Path("data/train/red/empty.png").touch()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = cli(*command.split(), *cli.train_arguments("data", [], "quiet"))
    assert "Trained in" in result.out
    assert [line.partition(":")[0] for line in result.err.splitlines()] == ["Warning"]
    log = cli.train("data").err
    assert ("Model" in log, "%|" in log) == (True, True)


def test_train_json_prints_only_the_result(cli, color_dataset):
    result = cli("train", "--json", *cli.train_arguments(color_dataset, [], "run")).json
    assert (result["status"], result["output_directory"], result["best"]) == ("finished", "run", result["last"])
    assert result["last"] | {"kind": "eval", "step": 3} == read_metrics("run", "eval")[-1]


def test_train_json_reports_an_interruption(cli, color_dataset):
    with before_step(1, lambda _: signal.raise_signal(signal.SIGTERM)):
        result = cli.run("train", "--json", *cli.train_arguments(color_dataset, [], "run"))
    assert (result.status, "zoo train --out run --resume" in result.err) == (143, True)
    assert result.json == {"status": "interrupted", "output_directory": "run", "step": 1, "total_steps": 3}
