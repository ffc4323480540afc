"""Run the GPU benchmark and then the GPU tests, and stop at ten minutes: python -m scripts.gpu_check [OPTIONS]

The options are those of scripts.benchmark. It uses the Python that runs it, and installs nothing.
"""

import subprocess
import sys
import time

import psutil
import torch

from scripts.bootstrap import ROOT

TIMEOUT_SECONDS = 580


def run_module(deadline: float, *arguments: str) -> bool:
    """Return whether `python -m` succeeded before `deadline`."""
    process = psutil.Popen([sys.executable, "-m", *arguments], cwd=ROOT)
    try:
        return process.wait(max(0, deadline - time.monotonic())) == 0
    except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
        for descendant in (*process.children(recursive=True), process):
            descendant.kill()
        print(f"{arguments[0]} timed out. The rows above are valid.", file=sys.stderr)
        return False


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("scripts.gpu_check requires a CUDA device.")
    end_time = time.monotonic() + TIMEOUT_SECONDS
    results = [
        run_module(end_time, "scripts.benchmark", "gpu", *sys.argv[1:]),
        run_module(end_time, "pytest", "-q", "--numprocesses=auto", "--maxprocesses=12", "-m", "gpu or triton"),
    ]
    sys.exit(not all(results))
