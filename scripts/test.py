"""Install the development dependencies in .venv and run every check: python -m scripts.test [PYTEST_ARGUMENTS]"""

import os
import sys

from scripts.bootstrap import prepare_environment, run_program

if __name__ == "__main__":
    prepare_environment("dev")
    run_program("ruff", "check")
    run_program("ruff", "format", "--check")
    run_program("mypy")
    run_program("lint-imports")
    pytest = "pytest", "--numprocesses=auto", "--maxprocesses=4"
    run_program(*pytest, "--dist=loadfile", *sys.argv[1:])
    if not sys.argv[1:]:
        # Triton reads this when it is imported, so these tests need their own processes.
        os.environ["TRITON_INTERPRET"] = "1"
        run_program(*pytest, "-m", "triton", "tests/kernels/triton")
