"""Turns SIGINT and SIGTERM into a request to stop between two steps."""

import os
import signal
import threading
from pathlib import Path
from types import FrameType


class TrainingInterrupted(Exception):
    """A signal stopped the run, which has saved a checkpoint in `output_directory`.

    It is not a `ZooError`, so that code that skips invalid runs does not also ignore Ctrl-C.
    """

    def __init__(self, signal_number: int, step: int, total_steps: int, output_directory: Path) -> None:
        super().__init__(signal_number, step, total_steps, output_directory)
        self.signal = signal.Signals(signal_number)
        self.step, self.total_steps, self.output_directory = step, total_steps, output_directory

    def __str__(self) -> str:
        return f"Stopped by {self.signal.name} after step {self.step:,} of {self.total_steps:,}."


class StopSignalHandler:
    """Records signals until `close`, which restores the previous handlers."""

    def __init__(self, enabled: bool, has_launcher: bool) -> None:
        self._signal_number = 0
        self._launcher_pid = os.getppid() if has_launcher else None
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if enabled and is_main_thread else ()
        self._previous_handlers = {number: signal.signal(number, self._record_signal) for number in numbers}

    def get_received_signal(self) -> int:
        """Return a signal number, or 0. A killed torchrun cannot forward a signal, so its exit counts as SIGTERM."""
        return self._signal_number or (signal.SIGTERM if self._launcher_pid not in (None, os.getppid()) else 0)

    def close(self) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _record_signal(self, number: int, _frame: FrameType | None) -> None:
        # A second SIGINT stops immediately. SIGTERM often arrives twice, from a scheduler and from torchrun.
        if number == self._signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal_number = number
