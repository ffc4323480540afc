"""File downloads and hash verification."""

import hashlib
import http.client
import logging
import math
import os
import ssl
import time
import urllib.request
from pathlib import Path
from typing import BinaryIO
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from tqdm import tqdm

from zoo.errors import ZooError
from zoo.filesystem import write_file_atomically
from zoo.version import __version__

logger = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (1, 2, 4, 8)
_SOCKET_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)


def get_url_file_name(url: str) -> str:
    return urlsplit(url).path.rpartition("/")[2]


def resolve_mirror_url(url: str) -> str:
    """The file's URL under ZOO_MIRROR, a flat directory of the publishers' files, or `url` if that is unset."""
    mirror = os.environ.get("ZOO_MIRROR")
    return f"{mirror.rstrip('/')}/{get_url_file_name(url)}" if mirror else url


def download_file(url: str, path: Path, hint: str, max_bytes: float = math.inf) -> None:
    """Download `url` to `path` atomically, with retries after transient failures. Error messages end with `hint`."""
    if urlsplit(url).username:
        raise ZooError(f"{url} contains credentials, which zoo does not support. {hint}")
    with write_file_atomically(path) as temporary_path:
        for delay_seconds in (*RETRY_DELAYS_SECONDS, None):
            with temporary_path.open("wb") as file:
                try:
                    _copy_response(url, file, max_bytes)
                    return
                except (OSError, ValueError, http.client.HTTPException) as error:
                    reason = getattr(error, "strerror", "") or error
                    if delay_seconds is None or not _is_transient(error):
                        raise ZooError(f"Could not download {url}: {reason}. {hint}") from None
                    logger.info("Retrying the download in %s s: %s", delay_seconds, reason)
            time.sleep(delay_seconds)


def _copy_response(url: str, file: BinaryIO, max_bytes: float) -> None:
    # Some hosts answer urllib's own User-Agent with status 403.
    request = urllib.request.Request(url, headers={"User-Agent": f"zoo/{__version__}"})
    with urllib.request.urlopen(request, timeout=_SOCKET_TIMEOUT_SECONDS) as response:
        content_length = int(response.headers.get("Content-Length", 0))
        description = get_url_file_name(url)[:40]
        with tqdm(desc=description, total=content_length, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            while chunk := response.read(_CHUNK_BYTES):
                if max(content_length, file.tell() + len(chunk)) > max_bytes:
                    raise ValueError(f"it exceeds the limit of {max_bytes:,} bytes")
                bar.update(file.write(chunk))
    if file.tell() < content_length:
        raise ConnectionError(f"the connection closed after {file.tell():,} of {content_length:,} bytes")


def _is_transient(error: Exception) -> bool:
    """A refused connection and an unknown host are not, so that an offline machine fails immediately."""
    if isinstance(error, HTTPError):
        return error.code in _TRANSIENT_STATUS_CODES
    cause = error.reason if isinstance(error, URLError) else error
    transient_types = (ConnectionError, TimeoutError, ssl.SSLEOFError, http.client.IncompleteRead)
    return isinstance(cause, transient_types) and not isinstance(cause, ConnectionRefusedError)


def has_hash(content: bytes, expected: str) -> bool:
    """`expected` is ALGORITHM:DIGEST. Some publishers give only the start of the digest."""
    algorithm, _, digest = expected.partition(":")
    return hashlib.new(algorithm, content).hexdigest().startswith(digest)
