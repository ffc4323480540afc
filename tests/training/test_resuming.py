import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from scripts.kill_and_resume import build_train_command, read_run_outputs, train_with_kills
from tests.conftest import Cli
from tests.datasets import ALL_FEATURE_OVERRIDES, TINY_RUN_OVERRIDES, read_metrics, write_image
from tests.training.helpers import before_step
from zoo.cli import main
from zoo.training import checkpoint, resuming, run_directory

RECIPE = (*ALL_FEATURE_OVERRIDES, "train.epochs=3", "train.eval_every=1")


class Crash(BaseException):
    pass


def raise_crash(*_):
    raise Crash


def run_train(cli, data, *arguments, out="run"):
    overrides = [argument for argument in arguments if "=" in argument]
    return cli.run("train", *cli.train_arguments(data, [*RECIPE, *overrides], out), *{*arguments} - {*overrides})


def read_trainer_state(run="run"):
    return json.loads(torch.load(Path(run, "state.pt"), weights_only=True)["zoo"])


@pytest.fixture(scope="module")
def runs(color_dataset, tmp_path_factory):
    """An uninterrupted run of 9 steps, and one stopped after step 5."""
    directory = tmp_path_factory.mktemp("runs")
    with pytest.raises(SystemExit, match="0"):
        main(["train", *map(str, Cli.train_arguments(color_dataset, RECIPE, directory / "uninterrupted"))])
    with before_step(5, lambda _: signal.raise_signal(signal.SIGTERM)), pytest.raises(SystemExit, match="143"):
        main(["train", *map(str, Cli.train_arguments(color_dataset, RECIPE, directory / "interrupted"))])
    return directory


@pytest.fixture
def stopped_run(runs):
    return Path(shutil.copytree(runs / "interrupted", "run"))


def read_tensorboard_steps(run):
    events = EventAccumulator(f"{run}/tensorboard", purge_orphaned_data=False).Reload()
    return {kind: [event.step for event in events.Scalars(f"{kind}/loss")] for kind in ("train", "eval")}


def test_run_resumes_mid_epoch_with_other_workers_and_moved_data(cli, color_dataset, runs, stopped_run):
    assert read_trainer_state()["step"] == 5
    resumed = run_train(cli, shutil.copytree(color_dataset, "moved"), "--resume", "data.workers=2")
    assert "resuming after step 5 of 9" in resumed.err
    assert read_run_outputs(stopped_run) == read_run_outputs(runs / "uninterrupted")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_other_optimizers_and_the_loss_scaler_resume_exactly(cli, color_dataset, optimizer):
    overrides = f"optim.name={optimizer}", "train.epochs=1", "model.name=mobilenet_v1", "model.width=0.25"
    overrides += ("precision=fp16",) if optimizer == "sgd" else ()
    run_train(cli, color_dataset, *overrides, out="uninterrupted")
    with before_step(3, raise_crash), pytest.raises(Crash):
        run_train(cli, color_dataset, *overrides, "train.save_minutes=0")
    assert "resuming after step 2" in run_train(cli, color_dataset, *overrides, "--resume").err
    assert read_run_outputs(Path("run")) == read_run_outputs(Path("uninterrupted"))
    assert len({str(torch.load(f"{run}/state.pt")["scaler"]) for run in ("run", "uninterrupted")}) == 1


def test_repeated_steps_are_logged_once(cli, color_dataset, runs):
    for step in (2, 5):  # Before any checkpoint, and after a score that is not in the checkpoint yet.
        with before_step(step, raise_crash), pytest.raises(Crash):
            run_train(cli, color_dataset, "--resume")
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"kind": "tra')
    assert run_train(cli, color_dataset, "--resume").status == 0
    assert read_run_outputs(Path("run")) == read_run_outputs(runs / "uninterrupted")
    assert read_tensorboard_steps("run") == {"train": [1, 3, 6, 9], "eval": [3, 6, 9]}


def test_crash_while_saving_final_weights_is_recoverable(cli, color_dataset, runs, stopped_run):
    with (
        pytest.MonkeyPatch.context() as patch,
        before_step(9, lambda _: patch.setattr(checkpoint, "save_weights", raise_crash)),
        pytest.raises(Crash),
    ):
        run_train(cli, color_dataset, "--resume")
    assert "resuming after step 9" in run_train(cli, color_dataset, "--resume").err
    assert read_run_outputs(stopped_run) == read_run_outputs(runs / "uninterrupted")


def test_sigkill_at_random_times_gives_identical_outputs(cli, color_dataset):
    overrides = [*TINY_RUN_OVERRIDES, "train.epochs=12", "train.eval_every=4"]
    train_with_kills(color_dataset, Path("killed"), overrides, steps=[0, 12])
    cli(*build_train_command(color_dataset, Path("uninterrupted"), overrides)[3:])
    assert read_run_outputs(Path("killed")) == read_run_outputs(Path("uninterrupted"))
    assert not list(Path("killed").glob(".*.part"))


@pytest.mark.skipif(sys.platform != "linux", reason="signals a process group")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_process_group_saves_and_prints_the_resume_command(cli, color_dataset, number):
    command = build_train_command(
        color_dataset, Path("my run"), [*TINY_RUN_OVERRIDES, "train.epochs=99", "data.workers=1"]
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as run:
        assert any(line.startswith("Epoch") for line in run.stderr)
        os.killpg(run.pid, number)
        out, err = run.communicate(timeout=60)
    assert (run.returncode, "Traceback" in err) == (128 + number, False), err
    step = read_trainer_state("my run")["step"]
    assert f"Stopped by {number.name} after step {step} of 297" in out
    with before_step(step + 1, lambda _: signal.raise_signal(number)):
        cli.run(*shlex.split(out.splitlines()[-1])[1:])
    assert read_trainer_state("my run")["step"] == step + 1


def test_full_disk_preserves_the_previous_checkpoint(cli, color_dataset, runs, stopped_run):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with before_step(6, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))):
            result = run_train(cli, color_dataset, "--resume")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.status, "state.pt" in result.err, read_trainer_state()["step"]) == (2, True, 5)
    run_train(cli, color_dataset, "--resume")
    assert read_run_outputs(stopped_run) == read_run_outputs(runs / "uninterrupted")


def test_nan_stops_the_run_and_preserves_the_previous_checkpoint(cli, color_dataset, stopped_run):
    with before_step(7, lambda train_step: next(train_step.model.parameters()).data.fill_(torch.nan)):
        result = run_train(cli, color_dataset, "--resume", "train.save_minutes=0")
    assert (result.status, "Lower optim.lr" in result.err, read_trainer_state()["step"]) == (2, True, 6)
    assert run_train(cli, color_dataset, "--resume").status == 0


def test_finished_run_is_unchanged_unless_epochs_increase(cli, runs):
    shutil.copytree(runs / "uninterrupted", "run")
    assert "last, epoch 3" in cli("train", "--out", "run", "--resume").out
    assert read_run_outputs(Path("run")) == read_run_outputs(runs / "uninterrupted")
    cli("train", "--out", "run", "--resume", "train.epochs=4")
    assert [row["epoch"] for row in read_metrics("run", "eval")] == [1, 2, 3, 4]
    assert read_trainer_state()["settings"]["train.epochs"] == 4


def test_best_score_is_restored(cli, color_dataset, stopped_run):
    state = torch.load("run/state.pt")
    trainer_state = json.loads(state["zoo"])
    trainer_state["best"]["summary"].update(top1=100.0, loss=0.0)
    torch.save(state | {"zoo": json.dumps(trainer_state)}, "run/state.pt")
    before = Path("run/best.safetensors").read_bytes()
    assert "best, epoch 1: top-1 100.00%" in run_train(cli, color_dataset, "--resume").out
    assert Path("run/best.safetensors").read_bytes() == before


def test_automatic_settings_are_restored(cli, color_dataset, runs, stopped_run, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1))
    monkeypatch.setattr("zoo.training.builder._get_default_thread_count", lambda *_: 7)
    monkeypatch.setattr("zoo.training.api.get_default_cache_side", lambda _: 33)
    monkeypatch.setattr("zoo.device.get_fastest_precision", lambda _: "fp16")
    Path("cache").write_text("not a directory")
    cli("train", "--config=default", "--resume", *cli.train_arguments(color_dataset, RECIPE, "run"))
    assert read_run_outputs(stopped_run) == read_run_outputs(runs / "uninterrupted")


def test_unsupported_precision_falls_back_to_the_device_default(cli, color_dataset, monkeypatch):
    with before_step(1, lambda _: signal.raise_signal(signal.SIGINT)):
        run_train(cli, color_dataset, "precision=bf16", "train.epochs=1")
    monkeypatch.setattr(resuming, "get_fastest_precision", lambda _: "fp32")
    assert "does not support bf16" in run_train(cli, color_dataset, "--resume", "train.epochs=1", "precision=auto").err
    assert read_trainer_state()["precision"] == "fp32"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.lr=0.5", "optim.lr was 0.02 and is now 0.5"),
        ("train.epochs=2", "train.epochs was 3 and is now 2"),
        ("model.width=1", "model.width was 0.5 and is now 1.0"),
        ("data.cache=false", "data.cache was true and is now false"),
    ],
)
def test_changed_config_is_rejected(cli, color_dataset, runs, stopped_run, override, message):
    result = run_train(cli, color_dataset, "--resume", override)
    assert (result.status, message in result.err) == (2, True), result.err
    assert read_run_outputs(stopped_run) == read_run_outputs(runs / "interrupted")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: write_image("data/train/red/new.png"), "train split has 17 images of 'red', not 16"),
        (lambda: write_image("data/train/pink/0.png"), "train split has gained the class 'pink'"),
        (
            lambda: write_image("data/val/red/1.png", "blue"),
            "val split has changed, renamed or reordered files in 'red'",
        ),
    ],
)
def test_changed_data_is_rejected(cli, color_dataset, stopped_run, change, message):
    shutil.copytree(color_dataset, "data")
    change()
    result = run_train(cli, "data", "--resume")
    assert (result.status, message in result.err) == (2, True), result.err


def test_locked_directory_is_rejected(cli, color_dataset, stopped_run, monkeypatch):
    monkeypatch.setattr(run_directory, "LOCK_TIMEOUT_SECONDS", 0)
    program = "import filelock; (lock := filelock.FileLock('run/.lock')).acquire(); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as lock_holder:
        lock_holder.stdout.readline()
        assert "locked by a running process" in run_train(cli, color_dataset, "--resume").err
        lock_holder.communicate(b"\n")
    assert "Set the resume option" in run_train(cli, color_dataset).err


def test_run_holds_its_lock(cli, color_dataset, monkeypatch):
    monkeypatch.setattr(run_directory, "LOCK_TIMEOUT_SECONDS", 0)

    def open_second_run(_):
        with closing(run_directory.RunDirectory(Path("run"), resume=True)) as second:
            second.find_checkpoint()

    with before_step(1, open_second_run):
        assert "locked by a running process" in run_train(cli, color_dataset).err


def test_resume_preserves_weights_without_a_checkpoint_and_user_configs(cli, color_dataset, stopped_run):
    Path("run/state.pt").unlink()
    Path("user").mkdir()
    Path("user/config.yaml").write_text("seed: 1  # my notes")
    for out in ("run", "user"):
        assert "no state.pt to resume" in run_train(cli, color_dataset, "--resume", out=out).err


def test_resume_uses_the_default_directory_unless_it_is_ambiguous(cli, runs):
    shutil.copytree(runs / "uninterrupted", "runs/default")
    assert "runs/default, resuming" in cli("train", "--resume").err
    Path("runs/default-2").mkdir()
    assert "Specify the output directory" in cli.error("train", "--resume")


class ExecutablePayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_invalid_checkpoint_is_rejected_and_runs_no_code(cli, color_dataset, stopped_run):
    path = Path("run/state.pt")
    content, state = path.read_bytes(), torch.load(path)
    middle, newer = len(content) // 2, json.dumps(json.loads(state["zoo"]) | {"format_version": 99})
    for message, write in (
        ("truncated", lambda: path.write_bytes(content[:middle])),
        ("corrupt", lambda: path.write_bytes(content[:middle] + b"\x55" * 999 + content[middle + 999 :])),
        ("could run code", lambda: torch.save(state | {"payload": ExecutablePayload()}, path)),
        ("Upgrade zoo", lambda: torch.save(state | {"zoo": newer}, path)),
        ("NaN", lambda: torch.save(state | {"model": {"weight": torch.tensor(torch.nan)}}, path)),
        ("not a zoo training checkpoint", lambda: torch.save(state["model"], path)),
    ):
        write()
        assert message in cli.error("train", "--out", "run", "--resume")
    assert not Path("executed").exists()


def remove_stored_setting(key):
    """Make the run in `run` look as if it was saved before `key` existed."""
    section, name = key.split(".")
    header, text = Path("run/config.yaml").read_text().split("\n", 1)
    config = yaml.safe_load(text)
    del config[section][name]
    Path("run/config.yaml").write_text(f"{header}\n{yaml.safe_dump(config)}")
    trainer_state = read_trainer_state()
    del trainer_state["settings"][key]
    torch.save(torch.load("run/state.pt") | {"zoo": json.dumps(trainer_state)}, "run/state.pt")


@pytest.mark.parametrize(("key", "default"), [("train.label_smoothing", 0.1), ("data.cache_side", 64)])
def test_key_missing_from_a_stored_run_takes_its_default(cli, runs, stopped_run, key, default):
    remove_stored_setting(key)
    cli("train", "--out", "run", "--resume")
    assert read_trainer_state()["settings"][key] == default
    assert read_run_outputs(stopped_run) == read_run_outputs(runs / "uninterrupted")


def test_key_missing_from_a_stored_run_cannot_be_changed(cli, stopped_run):
    remove_stored_setting("train.label_smoothing")
    message = cli.error("train", "--out", "run", "--resume", "train.label_smoothing=0")
    assert "train.label_smoothing was 0.1 and is now 0.0" in message


def test_older_checkpoint_version_is_migrated(stopped_run, monkeypatch):
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 3)
    monkeypatch.setitem(checkpoint.MIGRATIONS, 2, lambda fields: fields | {"processes": 9})
    state = checkpoint.load_checkpoint(stopped_run / "state.pt").state
    assert (state.format_version, state.processes, state.step) == (3, 9, 5)
