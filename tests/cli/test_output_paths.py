"""The overwrite rule, for every command that takes an output path."""

import json
import os
import shutil
import socket
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import onnx
import pytest
from safetensors.torch import save_file

from tests.datasets import write_image
from tests.test_stored_formats import FIXTURES
from zoo.export.previous_export import is_export_directory, is_export_file
from zoo.inference.backends import NCNN_FILES
from zoo.inference.exported import INPUT_DESCRIPTION

WEIGHTS, IMAGES = FIXTURES / "model.safetensors", FIXTURES / "images"
# The arguments of each command, up to the output path.
COMMANDS = {
    "csv": ("predict", WEIGHTS, IMAGES / "red/0.png", "--csv"),
    "export": ("export", WEIGHTS, "--format", "safetensors", "--out"),
    "ncnn": ("export", WEIGHTS, "--format", "ncnn", "--out"),
    "preview": ("data", "check", IMAGES, "data.image_size=16", "train.batch_size=4", "--preview"),
    "pack": ("data", "pack", IMAGES, "--out"),
    "import": ("import", WEIGHTS, "--like", "shufflenet_v2_x0_5.in1k", "--out"),
}
MARKERS = f"""path,predicted,probability
{INPUT_DESCRIPTION}, written by zoo export
A training batch, from zoo data check
<meta name="generator" content="zoo">
"""
requires_posix = pytest.mark.skipif(os.name != "posix", reason="creates FIFOs, sockets or symbolic links")


@requires_posix
@pytest.mark.parametrize("command", COMMANDS)
def test_special_files_are_rejected(cli, command):
    os.mkfifo("fifo")
    Path("link").symlink_to("fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in ("fifo", "link", "socket"):
        assert f"{name} is a device, a pipe or a socket" in cli.error(*COMMANDS[command], name)
    assert (Path("fifo").is_fifo(), Path("link").is_symlink(), Path("socket").is_socket()) == (True, True, True)


@requires_posix
@pytest.mark.parametrize("command", ["csv", "preview", "pack"])
def test_symbolic_link_is_written_through(cli, command):
    Path("link").symlink_to("target")
    for _ in range(1 if command == "pack" else 2):
        cli(*COMMANDS[command], "link")
        assert Path("link").is_symlink()
        assert Path("target").stat().st_size


@pytest.mark.parametrize("command", COMMANDS)
def test_file_that_contains_the_markers_is_kept(cli, command):
    Path("notes.txt").write_text(MARKERS)
    assert "notes.txt exists" in cli.error(*COMMANDS[command], "notes.txt")
    assert Path("notes.txt").read_text() == MARKERS


@pytest.mark.parametrize("name", ["index.html", "predictions.csv"])
def test_report_directory_is_checked_before_evaluation(cli, name):
    Path(name).write_text(MARKERS)
    assert f"{name} exists" in cli.error("eval", WEIGHTS, "--data", "missing", "--report", ".")
    assert [path.read_text() for path in Path().iterdir()] == [MARKERS]


def test_export_keeps_archives_and_other_models(cli):
    with tarfile.open("backup.tar", "w") as tar, zipfile.ZipFile("backup.zip", "w") as archive:
        tar.add(FIXTURES / "model.onnx", "model.onnx")
        archive.write(FIXTURES / "model.onnx", "model.onnx")
    save_file({}, "other.safetensors", {"comment": MARKERS})
    onnx.save(onnx.ModelProto(ir_version=8, doc_string=MARKERS), "other.onnx")
    for name in ("backup.tar", "backup.zip", "other.safetensors", "other.onnx"):
        assert "not an earlier export" in cli.error(*COMMANDS["export"], name)
    assert is_export_file(FIXTURES / "model.onnx")


def test_ncnn_directory_is_recognized_by_its_metadata(cli):
    Path("model").mkdir()
    for name in NCNN_FILES:
        Path("model", name).write_text(json.dumps({"input": INPUT_DESCRIPTION}))
    assert "not an earlier export" in cli.error(*COMMANDS["ncnn"], "model")
    Path("model/model.json").write_text(onnx.load(FIXTURES / "model.onnx").metadata_props[0].value)
    assert is_export_directory(Path("model"))


@pytest.mark.parametrize("header", [b"", b"\x08\x08\x3a\xff\xff\xff\x7f", b"PK\x03\x04", b"\x89PNG\r\n\x1a\n"])
def test_large_file_is_rejected_in_bounded_memory(cli, header):
    with Path("large").open("wb") as file:
        file.write(header)
        file.truncate(300_000_000)
    for command in ("csv", "export", "preview"):
        cli.error(*COMMANDS[command], "large")  # The imports are not measured.
        tracemalloc.start()
        try:
            assert "large exists" in cli.error(*COMMANDS[command], "large")
            assert tracemalloc.get_traced_memory()[1] < 10_000_000
        finally:
            tracemalloc.stop()


@requires_posix
def test_heat_maps_try_each_name_once_and_overwrite_nothing(cli, monkeypatch):
    for index in range(12):
        write_image(f"photos/{index}/image.png")
    Path("maps").mkdir()
    Path("maps/image.heat.png").symlink_to("missing")
    shutil.copy(WEIGHTS, "maps/image-2.heat.png")
    opened_names, open_path = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened_names.append(path.name) or open_path(path, *a, **k))
    cli("predict", WEIGHTS, "photos", "--heatmaps", "maps")
    assert sum(name.endswith(".heat.png") for name in opened_names) == len(list(Path("maps").iterdir())) == 14
    assert Path("maps/image-2.heat.png").read_bytes() == WEIGHTS.read_bytes()
