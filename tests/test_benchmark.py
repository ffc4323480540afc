import re
import subprocess
import sys

from scripts.bootstrap import ROOT
from tests.datasets import write_image


def test_gpu_benchmark_dry_run_prints_every_row(color_dataset, tmp_path):
    for index in range(2):
        write_image(tmp_path / f"photos/red/{index}.jpg", size=(80, 60))
    options = ["gpu", "--dry-run", "--photos", tmp_path / "photos", "--flowers", color_dataset]
    result = subprocess.run(
        [sys.executable, "-m", "scripts.benchmark", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert re.findall(r"^\| ([^|]+) \| \d", result.stdout, re.MULTILINE) == [
        "shufflenet_v2 width=0.5, 32 px",
        "timm's loader and the peer",
        *("zoo, from memory", "zoo, from a pack", "zoo, from the directory"),
        *("unfused, mean over seeds", "fused, mean over seeds", "whole command, default settings, warm caches"),
    ]
