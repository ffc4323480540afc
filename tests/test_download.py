from pathlib import Path

import pytest

import zoo
from zoo.download import download_file


@pytest.fixture
def url(server):
    (server.directory / "file").write_bytes(b"0123456789")
    return f"{server.url}/file"


def test_transient_failures_are_retried_with_zoos_user_agent(server, url):
    server.error_codes = [503, 429, 500, 502]
    download_file(url, Path("file"), "")
    assert Path("file").read_bytes() == b"0123456789"
    assert server.user_agents == [f"zoo/{zoo.__version__}"] * 5


@pytest.mark.parametrize(
    ("error_codes", "truncates", "attempt_count"), [([503] * 9, False, 5), ([], True, 5), ([404], False, 1)]
)
def test_attempts_are_bounded(server, url, error_codes, truncates, attempt_count):
    server.error_codes, server.truncates = list(error_codes), truncates
    with pytest.raises(zoo.ZooError, match="Could not download"):
        download_file(url, Path("output/file"), "")
    assert (len(server.downloads), list(Path("output").iterdir())) == (attempt_count, [])


def test_oversized_download_is_rejected(url):
    with pytest.raises(zoo.ZooError, match="limit of 9 bytes"):
        download_file(url, Path("file"), "", max_bytes=9)
