"""Several processes, and torchrun agents on loopback that simulate machines."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.conftest import Cli
from tests.datasets import (
    STABLE_ACCURACY_OVERRIDES,
    TINY_RUN_OVERRIDES,
    read_metrics,
    write_classes,
    write_dataset,
    write_image,
)
from tests.training.helpers import FRUIT_CLASSES
from zoo.distributed import DistributedContext

ROOT = Path(__file__).parents[1]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]


@pytest.fixture(autouse=True)
def use_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def run_command(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_evaluation_shards_contain_each_image_once(world_size):
    assert sorted(
        index for rank in range(world_size) for index in DistributedContext(rank, world_size).get_shard_indices(11, 2)
    ) == [*range(11)]


@pytest.mark.parametrize("processes", [2, 3])
def test_score_is_independent_of_the_process_count(cli, trained, processes):
    write_classes("val", 2, ["red", "blue"])
    write_image("val/blue/wrong.png", "green")
    Path("val/red/void.png").touch()
    arguments = trained, "--data", "val", "--json", "--batch-size=3", "--device=cpu"
    result = run_command(*TORCHRUN, "--standalone", f"--nproc-per-node={processes}", ROOT / "eval.py", *arguments)
    expected = cli("eval", *arguments).json
    assert (expected["images"], expected["unreadable"], expected["top1"]) == (5, 1, 80)
    assert json.loads(result.stdout) == pytest.approx(expected, abs=1e-5)
    assert result.stderr.count("void.png") == 1


def test_uneven_shards_match_a_single_process_step(cli):
    # The images are identical and only the labels differ, so a shard has the batch's BatchNorm statistics.
    image = write_image("image.png", size=(64, 64))
    for path in [*(f"train/a/{i}" for i in range(4)), "train/b/0"]:
        Path("data", path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, f"data/{path}.png")
    write_image("data/val/a/0.png", "blue")
    overrides = "optim.name=sgd optim.lr=1 precision=fp32 augment.min_crop_area=1 augment.flip=false data.image_size=64"
    cli.train("data", *overrides.split(), out="one")
    arguments = Cli.train_arguments("data", overrides.split(), "two")
    result = run_command(sys.executable, "-m", "zoo", "train", "--processes=2", *arguments)
    assert (result.stdout.count("Trained in"), result.stderr.count("2 processes")) == (1, 1), result.stderr
    assert read_metrics("two", "train")[0]["loss"] == pytest.approx(read_metrics("one", "train")[0]["loss"], abs=1e-4)
    one, two = (load_file(f"{out}/last.safetensors")["head.linear.bias"] for out in ("one", "two"))
    assert one.abs().min() > 0.05
    torch.testing.assert_close(two, one, atol=1e-4, rtol=0)


def test_error_is_reported_once_without_a_traceback(color_dataset):
    arguments = Cli.train_arguments(color_dataset, ["train.batch_size=3"], "run")
    result = run_command(sys.executable, "-m", "zoo", "train", "--processes=2", *arguments)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert "require a batch size >= 4, got 3" in result.stderr
    assert not Path("run").exists()


def test_processes_option_rejects_other_values(cli):
    assert "'gpus' or a number" in cli.error("train", "--processes", "many")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_machines_restart_after_a_killed_worker_and_one_process_resumes(cli, color_dataset, device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"127.0.0.1:{server.getsockname()[1]}"
    options = "--nnodes=2", "--max-restarts=2", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}", "--rdzv-id=test"
    overrides = (
        "train.epochs=12",
        "train.eval_every=4",
        "train.ema_decay=0.9",
        f"device={device}",
        *STABLE_ACCURACY_OVERRIDES,
    )
    command = [*TORCHRUN, *options, ROOT / "train.py", *Cli.train_arguments(color_dataset, overrides, "run")]
    with Path("log").open("w") as log:
        # NCCL lets two processes share a GPU only if their host IDs differ.
        environments = [
            os.environ | {"NCCL_HOSTID": name, "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"} for name in "ab"
        ]
        agents = [psutil.Popen(list(map(str, command)), stdout=log, stderr=log, env=env) for env in environments]
    try:
        while not Path("run/state.pt").exists():
            assert all(agent.poll() is None for agent in agents), Path("log").read_text()
            time.sleep(0.01)
        agents[1].children()[0].kill()
        assert [agent.wait(300) for agent in agents] == [0, 0], Path("log").read_text()
    finally:
        for agent in agents:
            for process in (*agent.children(recursive=True), agent) if agent.poll() is None else ():
                process.kill()
    log = Path("log").read_text()
    assert "lost contact with another process" in log
    assert (log.count("resuming after step"), log.count("Trained in")) == (1, 1)
    assert cli("eval", "run/last.safetensors", "--data", color_dataset, "--json").json["top1"] == 100

    cli("train", "--out", "run", "--resume", "train.epochs=13")
    assert [row["step"] for row in read_metrics("run", "train")] == sorted([1, 20, *range(3, 40, 3)])


def test_python_api_joins_the_torchrun_job(color_dataset):
    Path("script.py").write_text(
        "import zoo\n"
        "print_epoch = lambda score: print('callback', score.epoch, flush=True)\n"
        f"zoo.train(data={str(color_dataset)!r}, overrides={TINY_RUN_OVERRIDES!r}, on_evaluation=print_epoch)\n"
    )
    result = run_command(*TORCHRUN, "--standalone", "--nproc-per-node=2", "script.py")
    assert (result.returncode, result.stdout) == (0, "callback 1\n"), result.stderr
    assert json.loads(torch.load("runs/default/state.pt")["zoo"])["processes"] == 2


def test_two_processes_adapt_a_teacher_with_json_and_quiet_output(trained):
    write_dataset("data", FRUIT_CLASSES, train=8, val=2)
    Path("data/train/plum/empty.png").touch()
    arguments = Cli.train_arguments("data", [f"distil.teacher={trained}", "distil.adapt_epochs=1"], "run")
    result = run_command(sys.executable, "-m", "zoo", "--quiet", "train", "--processes=2", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["last"]["images"] == 4
    assert ["empty.png" in line for line in result.stderr.splitlines()] == [True]


def test_start_up_failure_names_the_interface_variable(cli, monkeypatch):
    variables = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RUN_ID": "test"}
    for name, value in (variables | {"GLOO_SOCKET_IFNAME": "missing0"}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("zoo.distributed._create_prefixed_store", lambda _: torch.distributed.HashStore())
    result = cli.run("train", "--data", "missing")
    assert (result.status, "set GLOO_SOCKET_IFNAME" in result.err, "resume" in result.err) == (1, True, False)
