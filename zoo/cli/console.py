"""Printing: results on standard output, everything else on standard error."""

import io
import logging
import os
import re
import shlex
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from zoo.errors import escape_control_characters, redact_credentials

# tqdm starts a write with these to redraw a progress bar.
_PROGRESS_BAR_PREFIX = re.compile(r"(\x1b\[A)+\Z|\r?")


class _TqdmLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + redact_credentials(record.getMessage()), file=sys.stderr)


class _StreamProxy:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _NonTerminalStream(_StreamProxy):
    """Is not a terminal, so tqdm draws no progress bar on it."""

    def isatty(self) -> bool:
        return False


class _GuardedStream(_StreamProxy):
    """Escapes control characters. After the reader of a pipe exits it discards output, so files are still written."""

    is_pipe_broken = False

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # click detects a binary stream by writing bytes to it.
            raise TypeError("write() argument must be str")
        prefix_length = match.end() if (match := _PROGRESS_BAR_PREFIX.match(text)) else 0
        with self._discard_on_broken_pipe():
            self._stream.write(text[:prefix_length] + escape_control_characters(text[prefix_length:]))
        return len(text)

    def flush(self) -> None:
        with self._discard_on_broken_pipe():
            self._stream.flush()

    @contextmanager
    def _discard_on_broken_pipe(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.is_pipe_broken = True
            with Path(os.devnull).open("wb") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """File and class names reach the terminal through many messages, so they are escaped where all of those pass."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or class name may contain characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    stdout, stderr = (cast(TextIO, _GuardedStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()


def is_stdout_pipe_broken() -> bool:
    return isinstance(sys.stdout, _GuardedStream) and sys.stdout.is_pipe_broken


def escape_line(text: object) -> str:
    """For a value in line-oriented output, where a line feed would start another record."""
    return escape_control_characters(str(text)).replace("\n", r"\n")


@contextmanager
def log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("zoo"), _TqdmLogHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            # Pillow warns of large images and broken EXIF, both of which the decoder handles.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def suppress_progress() -> Iterator[None]:
    """Hide progress bars and informational messages. Warnings, errors and results are still printed."""
    logger = logging.getLogger("zoo")
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with redirect_stderr(cast(TextIO, _NonTerminalStream(sys.stderr))):
            yield
    finally:
        logger.setLevel(previous_level)


def is_quiet() -> bool:
    return not logging.getLogger("zoo").isEnabledFor(logging.INFO)


def format_command(*arguments: object) -> str:
    """Return a shell command with each argument quoted as needed."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(argument) for argument in arguments])


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers are aligned to the right, and others to the left."""
    rows = list(rows)
    is_number = [any(isinstance(cell, int) for cell in column) for column in zip(*rows, strict=True)]
    texts = [[f"{cell:,}" if isinstance(cell, int) else escape_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = zip(row, widths, is_number, strict=True)
        print("  ".join(text.rjust(width) if right else text.ljust(width) for text, width, right in cells).rstrip())
