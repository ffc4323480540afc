import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_stored_formats import FIXTURES

# Each worker has more output than a pipe holds, so one that outlived the command would block forever.
PROGRAM = """
import os, signal, sys
from zoo.cli import main
from zoo.data import pack_writer, parallel

def encode_image(samples, side, index):
    if index == 0:
        os.kill(os.getppid(), signal.SIGTERM)
    return bytes(100_000)

pack_writer._encode_image, parallel._IMAGES_PER_WORKER, parallel.count_usable_cores = encode_image, 1, lambda: 2
main(["data", "pack", sys.argv[1], "--out", "output/pack"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires forked workers")
def test_terminated_pack_leaves_no_files_and_no_workers():
    # The output pipes close only when every worker has exited.
    process = subprocess.run([sys.executable, "-c", PROGRAM, FIXTURES / "images"], capture_output=True, timeout=120)
    assert (process.returncode, list(Path("output").iterdir())) == (-signal.SIGTERM, [])
    assert b"Traceback" not in process.stderr
