"""Constructs each training component from the config sections that it needs. `zoo bench` uses these too."""

import logging
import math
from collections.abc import Sequence

import torch

from zoo.config import Config, DataConfig
from zoo.data.augmentation import TrainAugmentation
from zoo.data.cache import create_image_reader
from zoo.data.crops import CropSampler, RandomCrop
from zoo.data.dataset import Dataset
from zoo.data.device_loader import ResidentLoader, StreamingLoader, can_resize_on_device
from zoo.data.eval_loader import EvalLoader, ResidentEvalLoader, ThreadedEvalLoader
from zoo.data.loader import Batch, BatchRequest, TrainLoader
from zoo.data.rng import RngStream, create_rng, seed_torch_rng
from zoo.data.sampler import BatchSampler
from zoo.data.samples import Samples
from zoo.data.training_split import TrainingData, create_training_split, require_readable_images, restore_training_split
from zoo.data.worker_loader import WorkerLoader
from zoo.device import DeviceContext
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.errors import ZooError
from zoo.inference.predictor import BATCH_SIZE
from zoo.preprocess import Preprocess
from zoo.training.checkpoint import TrainerState
from zoo.training.distillation import Teacher
from zoo.training.finetune import PretrainedModel, copy_shared_layers, freeze_stages
from zoo.training.kernel_selection import KernelChoice, choose_kernels
from zoo.training.memory_budget import DeviceMemoryBudget
from zoo.training.resuming import can_restore_thread_count, restore_precision
from zoo.training.schedule import Schedule
from zoo.training.step import TrainStep
from zoo.training.teacher_models import TeacherModel, load_teacher_model
from zoo.training.validator import Validator
from zoo.weights import ModelMetadata

logger = logging.getLogger(__name__)

_MAX_BATCH_NORM_BATCH_SIZE = 64


def choose_device_context(
    config: Config, distributed: DistributedContext = SINGLE_PROCESS, previous_state: TrainerState | None = None
) -> DeviceContext:
    device_context = DeviceContext.choose(distributed.assign_device(config.device), config.precision)
    if previous_state and config.precision == "auto":
        return restore_precision(device_context, previous_state)
    return device_context


def choose_thread_count(
    device_context: DeviceContext,
    loader: TrainLoader,
    distributed: DistributedContext = SINGLE_PROCESS,
    previous_state: TrainerState | None = None,
) -> int:
    """Return the number of intra-op threads. It changes the rounding, so it does not depend on `data.workers`."""
    if previous_state and can_restore_thread_count(previous_state, device_context, distributed):
        return previous_state.compute_threads
    return _get_default_thread_count(device_context, loader, distributed)


def _get_default_thread_count(
    device_context: DeviceContext, loader: TrainLoader, distributed: DistributedContext
) -> int:
    if device_context.device.type != "cpu":
        return 1
    return max(1, min(torch.get_num_threads(), distributed.core_count - loader.reserved_core_count))


def open_training_data(
    config: DataConfig, parents: Sequence[ModelMetadata] = (), previous_state: TrainerState | None = None
) -> tuple[Dataset, TrainingData]:
    """`parents` describe the pretrained model and the teacher."""
    if config.root is None:
        raise ZooError("No dataset is given, and the config does not set data.root. Give a dataset path or name.")
    sources = [previous_state.description] if previous_state else parents
    dataset = Dataset(config.root, config.with_default_bit_depth(*(source.preprocess.bit_depth for source in sources)))
    if previous_state:
        return dataset, restore_training_split(dataset, previous_state.description)
    data = create_training_split(dataset, config.val_fraction, config.split_seed, parents)
    require_readable_images(dataset, data)
    return dataset, data


def create_sampler(config: Config, samples: Samples, distributed: DistributedContext = SINGLE_PROCESS) -> BatchSampler:
    sampler = BatchSampler.from_config(config, samples)
    if sampler.batch_size < 2 * distributed.world_size:
        raise ZooError(
            f"BatchNorm needs two images per process, so {distributed.world_size} processes require a batch size "
            f">= {2 * distributed.world_size}, got {sampler.batch_size}. Raise train.batch_size or use fewer processes."
        )
    return sampler


def create_train_step(
    config: Config,
    metadata: ModelMetadata,
    sampler: BatchSampler,
    device_context: DeviceContext,
    pretrained_model: PretrainedModel | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
    teacher_model: TeacherModel | None = None,
) -> TrainStep:
    with seed_torch_rng(create_rng(config.seed, RngStream.WEIGHTS)):
        model = metadata.build_model()
    freeze_stages(model, config.model.freeze)
    if pretrained_model:
        report = copy_shared_layers(model, metadata.classes, pretrained_model)
        frozen = f"; frozen: the stem and {config.model.freeze - 1} of 3 stages" if config.model.freeze else ""
        logger.info("Start  %s: %s%s", config.model.pretrained, report, frozen)
    teacher = None
    with distributed.propagate_errors():
        if teacher_model := teacher_model or load_teacher_model(config.distil.teacher):
            teacher = Teacher(
                config.distil, teacher_model, metadata, config.train_image_size, config.seed, device_context
            )
    return TrainStep(
        model,
        Schedule(config.train, config.optim, config.train_image_size, sampler.steps_per_epoch),
        sampler.batch_size,
        metadata.preprocess,
        device_context,
        augmentation=TrainAugmentation(
            config.augment, metadata.preprocess, len(metadata.classes), config.seed, distributed
        ),
        teacher=teacher,
        distributed=distributed,
    )


def create_train_loader(
    config: Config,
    samples: Samples,
    sampler: BatchSampler,
    preprocess: Preprocess,
    train_step: TrainStep,
    memory_budget: DeviceMemoryBudget,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> TrainLoader:
    """Return the fastest loader for the device and the largest input size of `train_step`."""
    device, size, worker_count = train_step.device_context.device, train_step.max_input_size, config.data.workers
    read_image, cache = create_image_reader(samples, config.data, config.augment.min_crop_area, size)
    crops = CropSampler(samples, sampler, RandomCrop(config.augment, preprocess), config.seed, distributed)
    if not can_resize_on_device(preprocess, device):
        return WorkerLoader(crops, read_image, cache is not None, size, worker_count, device, distributed)
    if cache and not worker_count and memory_budget.try_reserve(cache.pixels.nbytes):
        return ResidentLoader(crops, cache, device, distributed)
    # Workers never resize a cached image, so that a resumed run gets the same batches whether or not they now fit.
    max_crop_bytes = cache.max_image_bytes if cache else 2 * 3 * size**2
    return StreamingLoader(crops, read_image, cache is not None, max_crop_bytes, worker_count, device, distributed)


def choose_train_kernels(
    train_step: TrainStep,
    loader: TrainLoader,
    metadata: ModelMetadata,
    distributed: DistributedContext = SINGLE_PROCESS,
    previous_state: TrainerState | None = None,
) -> KernelChoice | None:
    """Set `train_step.fused` where the config leaves it open, and return that choice."""

    def load_first_batch() -> Batch:
        [batch] = loader.load_batches([BatchRequest(0, train_step.max_input_size)])
        return batch

    choice = choose_kernels(
        train_step, metadata, load_first_batch, distributed, previous_state.kernels if previous_state else None
    )
    if choice:
        train_step.fused = choice.fused
    return choice


def create_validator(
    config: Config,
    metadata: ModelMetadata,
    data: TrainingData,
    sampler: BatchSampler,
    device_context: DeviceContext,
    memory_budget: DeviceMemoryBudget,
    distributed: DistributedContext,
    state: TrainerState,
) -> Validator:
    def create_eval_loader(samples: Samples, batch_size: int) -> EvalLoader:
        loader = ThreadedEvalLoader(samples, metadata.preprocess, batch_size, distributed)
        byte_count = 3 * metadata.preprocess.image_size**2 * len(samples) // distributed.world_size
        if device_context.device.type == "cuda" and memory_budget.try_reserve(byte_count):
            return ResidentEvalLoader(loader, device_context.device)
        return loader

    batch_norm_loader = None
    if config.train.bn_images:
        indices = sampler.draw_epoch(create_rng(config.seed, RngStream.BATCH_NORM))[: max(2, config.train.bn_images)]
        # Each batch has the same weight in the statistics, so the batches get nearly equal sizes.
        batch_size = math.ceil(len(indices) / math.ceil(len(indices) / _MAX_BATCH_NORM_BATCH_SIZE))
        batch_norm_loader = create_eval_loader(data.train.take(indices), batch_size)
    val_loader = create_eval_loader(data.val, BATCH_SIZE)
    return Validator(
        config.train, val_loader, batch_norm_loader, metadata, device_context, distributed, state.best, state.last
    )
