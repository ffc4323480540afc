import hashlib
import multiprocessing
import shutil
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants

import zoo
from tests.datasets import write_image
from tests.publishers import assert_same_logits, publish_mock_checkpoint
from zoo.weights import find_weights
from zoo.weights.registry import load_registry

NAME = "shufflenet_v1_g1_x0_25.in1k"


@pytest.fixture
def reference_model(server, monkeypatch):
    return publish_mock_checkpoint(NAME, server.directory, monkeypatch)


def list_cached_files():
    return sorted(path.name for path in Path("cache/weights").iterdir() if path.suffix != ".lock")


def test_list_attributes_each_accuracy(cli):
    assert "69.4% top-1  as published by torchvision" in cli("list").out
    listed = {entry["name"]: entry for entry in cli("list", "--json").json["checkpoints"]}
    assert listed["shufflenet_v1_g3_x1_0.in1k"]["top1"] > listed["shufflenet_v1_g3_x1_0.pytorchcv_in1k"]["top1"]
    assert "Did you mean 'shufflenet_v2_x1_5.in1k'?" in cli.error("download", "shufflenet_v2_x1.5.in1k")


def test_named_checkpoint_downloads_once_and_works_in_every_command(cli, server, reference_model):
    assert Path(cli("download", NAME).out.strip()).samefile(f"cache/weights/{NAME}.safetensors")
    assert_same_logits(zoo.load(NAME).model, reference_model)
    assert cli("info", NAME, "--json").json["options"]["shortcut_first"] is False
    assert len(cli("predict", NAME, write_image("photos/n01443537/0.png"), "--json").json["top"]) == 5
    assert cli("eval", NAME, "--data", "photos", "--json").json["images"] == 1
    assert len(server.downloads) == 1


@pytest.mark.parametrize(
    ("fault", "message"), [("truncated", "connection closed"), ("404", "404"), ("other", "its hash")]
)
def test_failed_download_leaves_no_file_and_can_be_retried(cli, server, reference_model, monkeypatch, fault, message):
    (published,) = server.directory.iterdir()
    content, server.truncates = published.read_bytes(), fault == "truncated"
    if fault != "truncated":
        published.write_bytes(b"<html>Sign in</html>" if fault == "other" else b"")
    assert message in cli.error("download", NAME)
    assert list_cached_files() == []
    server.truncates = False
    published.write_bytes(content)
    cli("download", NAME)


@pytest.mark.parametrize(
    "corrupt", [lambda original: original[:-9], lambda original: original[:-9] + b"\1" + original[-8:]]
)
def test_corrupt_cache_entry_is_downloaded_again(cli, server, reference_model, corrupt):
    path = Path(cli("download", NAME).out.strip())
    path.write_bytes(corrupt(original := path.read_bytes()))
    assert "is corrupt" in cli("download", NAME).err
    assert (path.read_bytes() == original, len(server.downloads)) == (True, 2)


def test_offline_error_names_the_manual_download_path(cli, server, reference_model):
    server.shutdown()
    server.server_close()
    message = cli.error("download", NAME)
    assert f"save {load_registry()[NAME].address} as " in message
    (manual_download_path := Path(message.rpartition(" as ")[2].strip().removesuffix("."))).parent.mkdir()
    shutil.copy(next(server.directory.iterdir()), manual_download_path)
    assert_same_logits(zoo.load(NAME).model, reference_model)


def fetch_after_barrier(checkpoint, barrier):
    load_registry()[NAME] = checkpoint
    barrier.wait()
    find_weights(NAME)


def test_concurrent_processes_share_one_download(server, reference_model):
    server.delay_seconds, context = 0.5, multiprocessing.get_context("spawn")
    arguments = load_registry()[NAME], context.Barrier(2)
    processes = [context.Process(target=fetch_after_barrier, args=arguments) for _ in range(2)]
    for action in ("start", "join"):
        for process in processes:
            getattr(process, action)()
    assert ([process.exitcode for process in processes], len(server.downloads)) == ([0, 0], 1)
    assert list_cached_files() == [f"{NAME}.safetensors", f"{NAME}.sha256"]


def test_url_is_verified_and_cached(cli, server, trained, score, color_dataset):
    shutil.copy(trained / "best.safetensors", server.directory)
    (server.directory / "page").write_text("<html>Sign in</html>")
    url = f"{server.url}/best.safetensors"
    digest = hashlib.sha256((trained / "best.safetensors").read_bytes()).hexdigest()
    assert f"{server.url}/page is truncated" in cli.error("info", f"{server.url}/page")
    assert "SHA-256" in cli.error("info", f"{url}#sha256={digest[::-1]}")
    assert list_cached_files() == []
    for _ in range(2):
        assert score(color_dataset, weights=f"{url}#sha256={digest}") == (12, 100)
    assert len(server.downloads) == 3


def test_hugging_face_repository_is_verified_and_cached(cli, server, trained, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)  # Not the environment's.
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    shutil.copytree(trained, server.directory / "someone/colors/resolve/main")
    assert zoo.load("hf://someone/colors").classes == ["blue", "green", "red"]
    path = find_weights("hf://someone/colors@main/best.safetensors")
    path.write_bytes((original := path.read_bytes())[:-1] + bytes([original[-1] ^ 1]))
    assert find_weights("hf://someone/colors").read_bytes() == original
    assert "Could not download other.safetensors" in cli.error("info", "hf://someone/colors/other.safetensors")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in cli.error("info", "hf://someone/colors")


def test_url_credentials_are_redacted(cli, server):
    for url in (f"{server.url}/w?token=secret", server.url.replace("//", "//me:secret@") + "/w"):
        message = cli.error("info", url)
        assert (f"{server.url}/w" in message, "secret" in message) == (True, False)


def test_failed_download_names_a_checkpoint_on_another_host(cli, server):
    assert "shufflenet_v1_g3_x1_0.pytorchcv_in1k" in cli.error("download", "shufflenet_v1_g3_x1_0.in1k")
