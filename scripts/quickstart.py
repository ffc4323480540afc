"""Install zoo in .venv, then train, evaluate and predict on generated shapes: python -m scripts.quickstart"""

import time
from pathlib import Path

from scripts.bootstrap import BIN_DIRECTORY, ROOT, prepare_environment, run_program

if __name__ == "__main__":
    prepare_environment()
    run_directory = Path("runs", time.strftime("quickstart-%Y%m%d-%H%M%S"))
    run_program("zoo", "train", "--config", "quickstart", "--out", run_directory)
    run_program("zoo", "eval", run_directory, "--data", "shapes", "--report", run_directory / "report")
    run_program("python", "-m", "scripts.draw_shapes", run_directory / "new")
    run_program("zoo", "predict", run_directory, run_directory / "new")
    print(f"\nThe `zoo` command is in {BIN_DIRECTORY.relative_to(ROOT)}. For your own photos: zoo train --data DIR")
