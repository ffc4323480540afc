"""Creates the project's `.venv`, using only the standard library."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN_DIRECTORY = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def prepare_environment(extra: str = "") -> None:
    """Create `.venv` if it is missing, and reinstall the project if pyproject.toml has changed."""
    if not list(BIN_DIRECTORY.glob("pip*")):
        subprocess.run([_find_python(), "-m", "venv", BIN_DIRECTORY.parent], cwd=ROOT, check=True)
    stamp_path = BIN_DIRECTORY.parent / f".installed-{extra or 'core'}"
    expected_digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not stamp_path.exists() or stamp_path.read_text() != expected_digest:
        run_program("python", "-m", "pip", "install", "--editable", f".[{extra}]" if extra else ".")
        stamp_path.write_text(expected_digest)


def _find_python() -> str:
    """The version in `.python-version` if it is installed, since ONNX Runtime has no build for a later one."""
    if pinned := shutil.which("python" + (ROOT / ".python-version").read_text().strip()):
        return pinned
    if sys.version_info < (3, 14):
        sys.exit("zoo requires Python 3.14 or later.")
    return sys.executable


def run_program(program: str, *arguments: object) -> None:
    """Print a command, run it from `.venv` in the repository root, and exit if it fails."""
    print("\n$", program, *arguments, flush=True)
    if status := subprocess.call([BIN_DIRECTORY / program, *map(str, arguments)], cwd=ROOT):
        sys.exit(status)
