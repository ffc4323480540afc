"""The exceptions that the CLI reports without a traceback, and helpers that format their messages."""

import difflib
import re
from collections.abc import Iterable

# The allocators of torch (CPU, CUDA, MPS), cuBLAS, oneDNN and ONNX Runtime share no exception class.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate|not enough memory|bad_alloc|alloc(ation)?_failed", re.IGNORECASE
)
# Control characters other than the tab and the line feed, and the characters that reorder bidirectional text.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class ZooError(ValueError):
    """Invalid user input. The CLI prints it without a traceback and exits with status 2."""


class PeerProcessError(Exception):
    """Another process of the same job has died. The CLI prints it without a traceback and exits with status 1."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        not isinstance(error, ZooError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret with their Python escapes, such as \\x1b."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def redact_credentials(text: str) -> str:
    """Remove the user info and the query from URLs, since messages and reports get shared."""
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^?\s]*\?)\S*[^\s.,:']", r"\1...", text)


def format_suggestion(invalid_name: str, valid_names: Iterable[str]) -> str:
    """Suggest the closest valid name, or list the valid names if none is close."""
    names = list(valid_names)
    by_lower_case = {name.lower(): name for name in names}
    if matches := difflib.get_close_matches(invalid_name.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[matches[0]]}'?"
    return f"Choose from: {format_truncated_list(names, 16)}."


def format_truncated_list(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items, followed by the count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
