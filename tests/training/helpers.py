"""Training components, configs and weight files for tests."""

from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from zoo.config import load_config
from zoo.data.loader import BatchRequest, TrainLoader
from zoo.device import DeviceContext
from zoo.preprocess import Preprocess
from zoo.training import builder
from zoo.training.api import resolve_config
from zoo.training.memory_budget import DeviceMemoryBudget
from zoo.training.schedule import Schedule
from zoo.training.step import TrainStep
from zoo.weights import ModelMetadata, save_weights

CPU = DeviceContext.choose("cpu", "fp32")
FRUIT_CLASSES = {"plum": "blue", "lime": "green"}


class Components(NamedTuple):
    train_step: TrainStep
    loader: TrainLoader
    metadata: ModelMetadata


def create_components(config_name, data_root, overrides=(), device_context=CPU):
    config = load_config(config_name, overrides).with_data(root=str(data_root))
    dataset, data = builder.open_training_data(config.data)
    config, metadata = resolve_config(config, dataset, data)
    sampler = builder.create_sampler(config, data.train)
    train_step = builder.create_train_step(config, metadata, sampler, device_context)
    loader = builder.create_train_loader(
        config, data.train, sampler, metadata.preprocess, train_step, DeviceMemoryBudget(train_step)
    )
    return Components(train_step, loader, metadata)


def load_first_batch(loader, image_size):
    with closing(loader.load_batches([BatchRequest(0, image_size)])) as batches:
        return next(batches)


def load_default_config(overrides):
    return load_config("default", overrides.split())


def create_schedule(overrides, steps_per_epoch=10):
    config = load_default_config(overrides)
    return Schedule(config.train, config.optim, config.data.image_size, steps_per_epoch)


def save_untrained_weights(name, classes=("a", "b"), **options):
    preprocess = Preprocess(image_size=32, resize=32, mean=(0.1, 0.2, 0.3), std=(0.5, 0.6, 0.7))
    metadata = ModelMetadata(model=name, options=options, classes=classes, preprocess=preprocess)
    save_weights(Path("source.safetensors"), metadata.build_model(), metadata)
    return "source.safetensors"


@contextmanager
def before_step(number, action, is_student=False):
    """Call `action(train_step)` at the start of step `number`, counted from 1. `is_student` skips adaptation."""
    original_call = TrainStep.__call__

    def call_with_action(self, step, batch):
        if step + 1 == number and (self.teacher or not is_student):
            action(self)
        return original_call(self, step, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainStep, "__call__", call_with_action)
        yield
