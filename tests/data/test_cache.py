import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import psutil
import torch
import yaml

from tests.datasets import (
    write_classes,
    write_image,
)
from zoo.data import cache, parallel
from zoo.data.cache import PixelCache
from zoo.data.dataset import Dataset


def open_cache(data="data", side=18):
    return PixelCache.open(Dataset(data).load_split("all"), side)


def list_caches():
    return sorted(path for path in Path("cache/pixels").glob("*") if path.is_dir())


def test_cache_is_written_once_and_contains_downscaled_images(monkeypatch):
    monkeypatch.setattr(parallel, "_IMAGES_PER_WORKER", 1)
    samples = Dataset(write_classes("data", 30)).load_split("all")
    first = open_cache()
    assert all(torch.equal(first.read_image(index), samples.load_downscaled_image(index, 18)) for index in range(90))
    assert first.read_image(0).shape == (3, 18, 20)
    monkeypatch.setattr(cache, "_write_cache", None)
    assert torch.equal(open_cache().read_image(89), first.read_image(89))
    assert len(pickled := pickle.dumps(first)) < 10_000
    assert torch.equal(pickle.loads(pickled).read_image(5), first.read_image(5))


def test_cache_detects_a_change_with_the_same_size_and_mtime():
    path = write_image("data/a/0.bmp", "red")
    before = path.stat()
    assert open_cache().read_image(0).float().mean((1, 2)).argmax() == 0
    os.utime(write_image(path, "blue"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_cache().read_image(0).float().mean((1, 2)).argmax() == 2


def test_corrupt_cache_is_rebuilt_and_old_caches_are_evicted(monkeypatch):
    write_classes("data", 1)
    expected = open_cache().read_image(2).clone()
    os.truncate(list_caches()[0] / "pixels", 10)
    assert torch.equal(open_cache().read_image(2), expected)
    monkeypatch.setattr(cache, "MAX_RETAINED_BYTES", 4000)
    for side in (17, 16, 15):
        open_cache(side=side)
    assert len(list_caches()) == 2


def test_cache_use_depends_on_free_memory_and_is_recorded(cli, color_dataset, monkeypatch):
    cli.train(color_dataset, out="high_memory")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100_000))
    cli.train(color_dataset, out="low_memory")
    recorded = [
        yaml.safe_load(Path(run, "config.yaml").read_text())["data"]["cache"] for run in ("high_memory", "low_memory")
    ]
    assert recorded == [True, False]


def test_unusable_cache_directory_falls_back_to_decoding(cli, color_dataset):
    Path("cache").write_text("not a directory")
    assert "without the image cache" in cli.train(color_dataset).err


def test_eviction_deletes_only_what_zoo_wrote():
    user_files = ["photos/0.png", "scan/pixels", f"{'a' * 32}/notes.txt", f"{'b' * 32}/pixels/0.png", "lock"]
    for name in (*user_files, f".{'c' * 32}.01234567.part/pixels"):
        (path := Path("cache/pixels", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
    write_classes("data", 1)
    open_cache()
    assert {Path("cache/pixels", name).read_text() for name in user_files} == {"content"}
    assert not list(Path("cache/pixels").glob("*.part"))
