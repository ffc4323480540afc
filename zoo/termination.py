"""Runs cleanup code before a termination signal ends the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_TERMINATION_SIGNALS = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, run the block's `finally` clauses, then terminate by that signal.

    A signal that the caller handles or ignores is left unchanged.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [
        number for number in _TERMINATION_SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    received_numbers: list[int] = []

    def raise_exit(number: int, _frame: FrameType | None) -> None:
        received_numbers.append(number)
        if len(received_numbers) == 1:  # A repeated signal must not interrupt the cleanup.
            raise SystemExit(128 + number)

    try:
        for number in numbers:
            signal.signal(number, raise_exit)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received_numbers:
            signal.raise_signal(received_numbers[0])
