import json
import os
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings

from tests.datasets import STABLE_ACCURACY_OVERRIDES, TINY_RUN_OVERRIDES, write_dataset
from tests.loopback import serve_directory
from zoo.cli import main
from zoo.device import resolve_device
from zoo.kernels import supports_triton

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:  # Compute threads that share cores with other tests mostly wait.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("triton") and not supports_triton(resolve_device("auto")):
        pytest.skip("no CUDA device, and TRITON_INTERPRET is not 1")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ZOO_MIRROR", (tmp_path / "no-mirror").as_uri())  # No test may download from a publisher.
    monkeypatch.setattr("zoo.download.RETRY_DELAYS_SECONDS", (0, 0, 0, 0))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_directory(tmp_path / "mirror") as running:
        monkeypatch.setenv("ZOO_MIRROR", running.url)
        yield running


@dataclass
class CliResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CliResult(exit_info.value.code, *self._capsys.readouterr())

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert result.status == 0, result.err
        return result

    def error(self, *arguments):
        """Return the message of a command that must be rejected as invalid input."""
        result = self.run(*arguments)
        assert result.status == 2, result
        assert "Traceback" not in result.err
        return result.err[result.err.index("Error:") :]

    def train(self, data, *overrides, out="run"):
        return self("train", *self.train_arguments(data, overrides, out))

    def train_error(self, data, *overrides, out="run"):
        return self.error("train", *self.train_arguments(data, overrides, out))

    @staticmethod
    def train_arguments(data, overrides, out):
        settings = dict(setting.split("=", 1) for setting in (*TINY_RUN_OVERRIDES, *overrides))
        return ["--data", data, "--out", out, *(f"{key}={value}" for key, value in settings.items())]


@pytest.fixture
def cli(capsys):
    return Cli(capsys)


@pytest.fixture(scope="session")
def color_dataset(tmp_path_factory):
    """A dataset of the classes blue, green and red, with train and val splits."""
    return write_dataset(tmp_path_factory.mktemp("colors"), train=16, val=4)


@pytest.fixture(scope="session")
def trained(color_dataset, tmp_path_factory):
    """A run directory whose weights score 100% on `color_dataset`."""
    out = tmp_path_factory.mktemp("trained")
    settings = "train.epochs=12", "train.eval_every=6", *STABLE_ACCURACY_OVERRIDES
    with pytest.raises(SystemExit) as exit_info:
        main(["train", *map(str, Cli.train_arguments(color_dataset, settings, out))])
    assert exit_info.value.code == 0
    return out


@pytest.fixture
def score(cli, trained):
    """Returns (image count, top-1) for a model that scores 100%, so a lower top-1 means a wrong label."""

    def compute_score(data, *options, weights=trained):
        result = cli("eval", weights, "--data", data, "--json", *options).json
        return result["images"], result["top1"]

    return compute_score
