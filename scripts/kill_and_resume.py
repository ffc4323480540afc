"""Kill a run repeatedly, and compare it with an uninterrupted one: python -m scripts.kill_and_resume DATA OUT

KEY=VALUE overrides may follow. Every second kill waits until a file is partially written.
"""

import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

KILL_COUNT = 20
_MAX_DELAY_SECONDS = 1.0
RECIPE = {
    "model.width": 0.5,
    "data.image_size": 64,
    "augment.mixup": 0.2,
    "augment.color_jitter": 0.3,
    "train.epochs": 4,
    "train.ema_decay": 0.99,
    "train.smallest_size": 32,
    "train.eval_every": 1,
}


def build_train_command(data: Path, output_directory: Path, overrides: Sequence[str]) -> list[str]:
    merged = RECIPE | dict(override.split("=", 1) for override in overrides)
    arguments = [f"{key}={value}" for key, value in merged.items()]
    return [
        sys.executable,
        "-m",
        "zoo",
        "train",
        "--data",
        str(data),
        "--out",
        str(output_directory),
        "--resume",
        *arguments,
    ]


def train_with_kills(data: Path, output_directory: Path, overrides: Sequence[str], steps: Sequence[int]) -> list[str]:
    """Kill the run soon after it logs each of `steps`, and return the files that each kill left partially written.

    Each attempt uses a different number of loader workers.
    """
    rng, partial_files = random.Random(0), []
    for attempt, step in enumerate([*steps, None]):
        command = build_train_command(
            data, output_directory, [*overrides, f"data.workers={(attempt + 1) % 3}", "train.save_minutes=0.02"]
        )
        if step is None:
            subprocess.run(command, check=True, capture_output=True)
            break
        start_time = time.time()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None and _read_logged_step(output_directory, start_time) < step:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.1 if attempt % 2 else _MAX_DELAY_SECONDS))
            while run.poll() is None and attempt % 2 and not any(output_directory.glob(".*.part")):
                time.sleep(0.0005)
            if run.poll() is not None:
                raise RuntimeError(f"The run ended before kill {attempt + 1}: {' '.join(command)}")
            run.kill()
        partial_files.append(" ".join(path.name[1:].rsplit(".", 2)[0] for path in output_directory.glob(".*.part")))
    return partial_files


def _read_logged_step(run: Path, since: float) -> int:
    """Return the last logged step, or -1 if config.yaml has not been written after `since`."""
    try:
        if (run / "config.yaml").stat().st_mtime > since:
            return max(map(int, re.findall(r'"step": (\d+),', (run / "metrics.jsonl").read_text())), default=0)
    except FileNotFoundError:
        pass
    return -1


def read_run_outputs(run: Path) -> dict[str, Any]:
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    weights = {name: (run / name).read_bytes() for name in ("best.safetensors", "last.safetensors")}
    return weights | {"metrics.jsonl": [row | {"images_per_second": None} for row in rows]}


def main(data: Path, output_directory: Path, overrides: list[str]) -> None:
    subprocess.run(
        build_train_command(data, output_directory / "uninterrupted", [*overrides, "data.workers=0"]), check=True
    )
    steps = sorted(
        random.Random(0).choices(
            range(int(0.85 * _read_logged_step(output_directory / "uninterrupted", 0))), k=KILL_COUNT
        )
    )
    partial_files = train_with_kills(data, output_directory / "killed", overrides, steps)
    print(f"{KILL_COUNT} kills, soon after steps {steps}.")
    print(f"Partially written at the time: {', '.join(filter(None, partial_files))}")
    expected, actual = (
        read_run_outputs(output_directory / "uninterrupted"),
        read_run_outputs(output_directory / "killed"),
    )
    for name in expected:
        print(f"{name}: {'identical' if expected[name] == actual[name] else 'DIFFERENT'}")
    sys.exit(expected != actual)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
