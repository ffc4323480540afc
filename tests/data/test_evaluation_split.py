"""Overlap with the dataset's train split. A `TrainingData` stands in for the weights' metadata."""

import pytest

from tests.datasets import write_lines
from tests.photos import create_photo, get_seeds, write_photos
from zoo.config import DatasetOptions
from zoo.data.dataset import Dataset
from zoo.data.evaluation_split import select_evaluation_samples
from zoo.data.identity import record
from zoo.data.training_split import create_training_split, restore_training_split
from zoo.errors import ZooError


def test_test_rows_that_share_a_group_with_train_are_not_scored():
    write_photos("data", range(24))
    rows = [f"{'ab'[seed % 2]}/{seed}.jpg,{'test' if seed > 13 else 'train'},{seed // 4}" for seed in range(24)]
    write_lines("data/labels.csv", ["path,split,patient", *rows])
    dataset = Dataset("data", DatasetOptions(group_column="patient"))
    samples, _ = select_evaluation_samples(dataset, create_training_split(dataset), "test")
    assert (len(samples), samples.overlap_count) == (8, 2)


def test_roboflow_stems_count_only_if_the_weights_were_trained_on_the_train_split():
    write_photos("data/train", range(10), name_format="{}_jpg.rf.a.jpg")
    write_photos("data/test", range(10, 14))
    create_photo(20).save("data/test/a/0_jpg.rf.b.jpg")
    write_photos("other", range(30, 40))
    for training_directory, expected_count in (("data", 1), ("other", 0)):
        history = create_training_split(Dataset(training_directory))
        assert select_evaluation_samples(Dataset("data"), history, "test")[0].overlap_count == expected_count


def test_train_split_completes_a_sampled_record(monkeypatch):
    monkeypatch.setattr(record, "MAX_DIGEST_COUNT", 30)
    monkeypatch.setattr(record, "MAX_HASH_COUNT", 20)
    write_photos("data/train", range(60))
    write_photos("data/val", range(100, 104))
    write_photos("data/test", range(30, 70), "resized")
    history = create_training_split(Dataset("data"))
    assert get_seeds(select_evaluation_samples(Dataset("data"), history, "test")[0]) == set(range(60, 70))
    with pytest.raises(ZooError, match="only a sample"):
        select_evaluation_samples(Dataset("data/test"), history)


@pytest.mark.parametrize("val_seeds", [range(21, 42), [0, 2, 4, 6, *range(41, 53, 2)]], ids=["count", "class"])
def test_insufficient_val_split_is_replaced_by_a_holdout(val_seeds):
    write_photos("data/train", range(40))
    write_photos("data/val", val_seeds)
    data = create_training_split(Dataset("data"))
    assert data.val.count_per_class().tolist() == [4, 4]
    assert get_seeds(select_evaluation_samples(Dataset("data"), data)[0]) == get_seeds(data.val)
    assert get_seeds(restore_training_split(Dataset("data"), data).val) == get_seeds(data.val)
