import json
import os
import signal
import subprocess
import sys

import pytest
from pydantic import BaseModel

from zoo.errors import ZooError
from zoo.filesystem import parse_versioned_json, write_file_atomically


class ToyMetadata(BaseModel, extra="forbid"):
    """Version 1 stored `side`, version 2 renamed it to `size`, and version 3 split that into two fields."""

    format_version: int
    width: int
    height: int


TOY_MIGRATIONS = {
    1: lambda fields: {"size": fields["side"]},
    2: lambda fields: {"width": fields["size"], "height": fields["size"]},
}


def parse_toy_metadata(**fields):
    return parse_versioned_json(ToyMetadata, json.dumps(fields), 3, "toy.json", TOY_MIGRATIONS)


@pytest.mark.parametrize(("version", "fields"), [(1, {"side": 8}), (2, {"size": 8}), (3, {"width": 8, "height": 8})])
def test_every_stored_version_migrates_to_the_current_one(version, fields):
    assert parse_toy_metadata(format_version=version, **fields) == ToyMetadata(format_version=3, width=8, height=8)


@pytest.mark.parametrize(
    "fields", [{"side": 8}, {"format_version": 0}, {"format_version": "1"}, {"format_version": 1, "size": 8}]
)
def test_invalid_metadata_is_rejected(fields):
    with pytest.raises(ZooError, match=r"toy\.json is corrupt"):
        parse_toy_metadata(**fields)


def test_newer_version_is_rejected():
    with pytest.raises(ZooError, match="format version 4, and this zoo reads up to 3"):
        parse_toy_metadata(format_version=4, depth=8)


def test_failed_write_keeps_the_existing_file(tmp_path):
    (path := tmp_path / "weights").write_text("old")
    with pytest.raises(OSError, match="full"), write_file_atomically(path) as temporary_path:
        temporary_path.write_text("ha")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(("kind", "signal_name"), [("file", "SIGTERM"), ("directory", "SIGTERM"), ("file", "SIGHUP")])
def test_termination_during_a_write_leaves_no_partial_output(tmp_path, kind, signal_name):
    program = f"""
import pathlib, signal
from zoo.filesystem import write_{kind}_atomically
signal.signal(signal.{signal_name}, signal.SIG_DFL)
with write_{kind}_atomically(pathlib.Path("output")) as path:
    path.touch()
    signal.raise_signal(signal.{signal_name})
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (process.returncode, process.stderr, list(tmp_path.iterdir())) == (-signal.Signals[signal_name], b"", [])
