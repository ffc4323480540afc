from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from tests.datasets import write_dataset
from tests.training.helpers import create_components, load_first_batch
from zoo.config import load_config
from zoo.data.augmentation import TrainAugmentation
from zoo.data.cache import create_image_reader
from zoo.data.crops import CropSampler, RandomCrop
from zoo.data.dataset import Dataset
from zoo.data.loader import BatchRequest
from zoo.data.preview import load_preview_batch
from zoo.data.sampler import BatchSampler
from zoo.data.worker_loader import CropDataset, WorkerLoader
from zoo.data.workers import START_METHOD, allocate_output_tensor
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.preprocess import Preprocess


def create_crops_and_reader(data_root, distributed=SINGLE_PROCESS):
    config = load_config("default", {"train.batch_size": 16, "data.cache": True, "data.cache_side": 64})
    samples = Dataset(data_root).load_split("train")
    read_image, _ = create_image_reader(samples, config.data, config.augment.min_crop_area, 32)
    crop = RandomCrop(config.augment, Preprocess(image_size=32, resize=32))
    return CropSampler(samples, BatchSampler.from_config(config, samples), crop, 0, distributed), read_image


def create_crop_dataset(*arguments):
    return CropDataset(*create_crops_and_reader(*arguments))


def test_shards_partition_the_single_process_batch(color_dataset):
    expected, _ = create_crop_dataset(color_dataset)[BatchRequest(4, 24)]
    for rank in range(3):
        shard, _ = create_crop_dataset(color_dataset, DistributedContext(rank, 3))[BatchRequest(4, 24)]
        assert torch.equal(shard.images, expected.images[rank::3])
        assert torch.equal(shard.labels, expected.labels[rank::3])


def test_spawned_workers_give_the_same_batches(cli, color_dataset):
    cli("data", "pack", color_dataset, "--out", "pack")
    crops, request = create_crop_dataset("pack"), BatchRequest(step=1, image_size=32)
    loader = DataLoader(crops, None, sampler=[request], num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(next(iter(loader))[0].images, crops[request][0].images)


@pytest.mark.parametrize("worker_count", [0, 1])
def test_loader_logs_each_unreadable_image_once(caplog, worker_count):
    write_dataset("data", train=3)
    Path("data/train/red/empty.png").touch()
    loader = WorkerLoader(*create_crops_and_reader("data"), True, 32, worker_count, torch.device("cpu"))
    for _ in range(2):
        assert [len(batch.images) for batch in loader.load_batches([BatchRequest(0, 32)] * 2)] == [10, 10]
    assert sum("empty.png" in message for message in caplog.messages) == 1


def is_output_shared(_item):
    return allocate_output_tensor((2, 3)).is_shared()


def test_output_tensor_is_in_shared_memory_only_in_a_worker():
    loader = DataLoader([0], num_workers=1, collate_fn=is_output_shared, multiprocessing_context=START_METHOD)
    assert (list(loader), is_output_shared(0)) == ([True], False)


def test_preview_matches_the_first_training_batch(color_dataset):
    overrides = {"data.image_size": 32, "data.cache": False, "augment.mixup": 1, "augment.color_jitter": 0.4}
    config = load_config("default", overrides)
    _, loader, metadata = create_components("default", color_dataset, overrides)
    expected = TrainAugmentation(config.augment, metadata.preprocess, 3, config.seed)(0, load_first_batch(loader, 32))
    actual = load_preview_batch(config, Dataset(color_dataset).load_split("train"), metadata.preprocess)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
