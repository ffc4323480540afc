import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.photos import ALTERATIONS, create_photo, get_seeds, write_photos
from zoo.data.dataset import Dataset
from zoo.data.identity import hashing, record, search
from zoo.data.identity.grouping import group_copies
from zoo.data.identity.record import TrainingRecord
from zoo.data.training_split import create_training_split


def load_identities(directory):
    return hashing.load_identities(Dataset(directory).load_split("all"))


def count_groups(directory):
    return len(set(group_copies(load_identities(directory), Dataset(directory).load_split("all").labels)[0]))


def create_random_identities(count, seed=0):
    rng = np.random.default_rng(seed)
    identities = np.zeros(count, hashing.IDENTITY_DTYPE)
    identities["digest"] = rng.integers(2**48, size=count)
    identities["hashes"] = rng.integers(256, size=identities["hashes"].shape)
    identities["radius"], identities["is_readable"] = 24, True
    return identities


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_altered_copies_stay_on_one_side(alteration):
    write_photos("data", range(20))
    write_photos("data", range(20), alteration, "{}_copy.jpg")
    data = create_training_split(Dataset("data"))
    assert (count_groups("data"), len(data.val)) == (20, 8)
    assert get_seeds(data.train).isdisjoint(get_seeds(data.val))


def test_roboflow_copies_stay_on_one_side_whatever_their_pixels():
    for seed in range(60):
        Path(f"data/{seed % 2}").mkdir(parents=True, exist_ok=True)
        create_photo(seed).save(f"data/{seed % 2}/{seed % 20}_jpg.rf.{seed:032x}.jpg")
    data = create_training_split(Dataset("data"))
    assert len(data.val) == 12
    assert get_seeds(data.train).isdisjoint(get_seeds(data.val))


def test_images_from_a_fixed_camera_do_not_collapse(cli):
    for index in range(30):
        pixels = np.array(create_photo(0))
        pixels[40, 30 + index] = 255 * (index % 2)
        Path(f"data/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"data/{index % 2}/{index}.png")
    assert count_groups("data") > 20
    cli.train("data")
    assert 4 <= cli("eval", "run", "--data", "data", "--json").json["images"] <= 8


def write_fixed_camera_images(directory, count, scene_seeds, rng):
    for label, seed in enumerate(scene_seeds):
        Path(f"{directory}/{label}").mkdir(parents=True)
        scene = np.array(create_photo(seed))
        for index in range(count):
            pixels = (scene + rng.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(f"{directory}/{label}/{index}.jpg")


@pytest.mark.parametrize("scene_seeds", [(0, 0), (0, 1)])
def test_similar_images_are_neither_grouped_nor_excluded(scene_seeds):
    rng = np.random.default_rng(0)
    write_fixed_camera_images("data/train", 20, scene_seeds, rng)
    assert create_training_split(Dataset("data")).val.count_per_class().tolist() == [4, 4]
    write_fixed_camera_images("data/val", 6, scene_seeds, rng)
    shutil.copy("data/train/0/0.jpg", "data/val/0/copy.jpg")
    val = create_training_split(Dataset("data")).val
    assert (val.count_per_class().tolist(), val.overlap_count) == ([6, 6], 1)


def test_one_mislabelled_copy_does_not_divide_a_cluster():
    identities, photo_indices = create_random_identities(200), np.arange(200) // 10
    identities["hashes"] = identities["hashes"][photo_indices]
    identities["hashes"][np.arange(200), :, np.arange(200) % 10] ^= 255
    labels = (photo_indices + (np.arange(200) % 10 == 0)) % 2
    assert len(set(group_copies(identities, labels)[0])) == 20


def test_uniform_images_of_different_colors_are_distinct():
    for index in range(6):
        Path(f"data/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), (40 * index, 0, 0)).save(f"data/{index % 2}/{index}.png")
    assert count_groups("data") == 6


def test_dataset_of_one_photo_per_class_is_rejected(cli):
    for alteration in ("resized", "flipped"):
        write_photos("data", range(2), alteration, f"{{}}_{alteration}.jpg")
    assert "form 2 groups" in cli.train_error("data")


def test_hash_is_unchanged():
    """Weight files store hashes, so another value would hide their training images."""
    Path("data/a").mkdir(parents=True)
    Image.fromarray((np.arange(48 * 80).reshape(48, 80) ** 2 % 251).astype(np.uint8)).save("data/a/0.png")
    assert load_identities("data")["hashes"][0, :, :8].tobytes().hex() == "e94d55a150cca9aaa9b955956910a76b"


def test_identities_are_cached_until_a_file_changes(monkeypatch):
    first = load_identities(write_photos("data", range(4)))
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "decode_image", None)
        assert (load_identities("data") == first).all()
    shutil.copy("data/a/0.jpg", "data/a/2.jpg")
    assert count_groups("data") == 3


def test_search_compares_a_linear_number_of_pairs(monkeypatch):
    compared_counts, count_bits = [], search._count_different_bits

    def count_comparisons(first, second):
        compared_counts[-1] += first.shape[1]
        return count_bits(first, second)

    monkeypatch.setattr(search, "_count_different_bits", count_comparisons)
    for count in (500, 5000):
        compared_counts.append(0)
        identities = create_random_identities(count)
        identities["hashes"][1::2] = identities["hashes"][::2] ^ (np.arange(24, dtype=np.uint8) % 2)
        assert len(set(group_copies(identities, np.zeros(count, int))[0])) == count // 2
    assert compared_counts[1] < 11 * compared_counts[0]


def test_record_is_bounded_and_detects_when_it_is_insufficient(monkeypatch):
    monkeypatch.setattr(record, "MAX_DIGEST_COUNT", 300)
    monkeypatch.setattr(record, "MAX_HASH_COUNT", 100)
    trained, unseen = create_random_identities(2000), create_random_identities(500, seed=1)
    small, large = (TrainingRecord.from_identities(trained[:count], unseen[:1], []) for count in (1000, 2000))
    assert len(small.model_dump_json()) == len(large.model_dump_json())
    assert not large.match_images(trained[:500])[1]
    trained["hashes"] = create_random_identities(2000, seed=2)["hashes"]  # Only the digests match.
    assert not large.match_images(trained[:100])[1]
    is_trained, is_sufficient = large.match_images(unseen)
    assert (np.flatnonzero(is_trained).tolist(), is_sufficient) == ([0], True)
