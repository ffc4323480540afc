"""Fine-tunes a teacher that lacks the dataset's classes, before the student trains."""

import logging

from zoo.config import Config
from zoo.data.augmentation import TrainAugmentation
from zoo.data.loader import TrainLoader
from zoo.data.rng import RngStream, create_rng, seed_torch_rng
from zoo.data.sampler import BatchSampler
from zoo.data.samples import Samples
from zoo.distributed import DistributedContext
from zoo.errors import ZooError
from zoo.evaluation import evaluate_samples
from zoo.training.distillation import Teacher
from zoo.training.divergence import DivergenceError, has_finite_weights
from zoo.training.precise_bn import average_batch_norm_statistics
from zoo.training.progress import ProgressReporter
from zoo.training.schedule import Schedule
from zoo.training.step import TrainStep
from zoo.training.trainer import Trainer

logger = logging.getLogger(__name__)

_TRAIN_SETTINGS = {"compile": False, "fused": False, "start_scale": 1.0, "ema_decay": 0.0}
_OPTIM_SETTINGS = {"name": "adamw", "lr_batch_size": 64, "weight_decay": 0.05, "momentum": 0.9, "schedule": "cosine"}
_DIVERGENCE_MESSAGE = "The teacher diverged during adaptation. Lower distil.adapt_lr."


def prepare_teacher(
    teacher: Teacher,
    config: Config,
    sampler: BatchSampler,
    loader: TrainLoader,
    val_samples: Samples,
    distributed: DistributedContext,
) -> None:
    """Adapt `teacher` if it needs that, and log its score on `val_samples`."""
    if teacher.needs_adaptation:
        _adapt_teacher(teacher, config, sampler, loader, distributed)
    summary = evaluate_samples(teacher, val_samples, distributed=distributed).summarize()
    logger.info("Teacher %s at %d px: %s", config.distil.teacher, teacher.image_size, summary)


def _adapt_teacher(
    teacher: Teacher, config: Config, sampler: BatchSampler, loader: TrainLoader, distributed: DistributedContext
) -> None:
    schedule = Schedule(
        config.train.model_copy(update=_TRAIN_SETTINGS | {"epochs": config.distil.adapt_epochs}),
        config.optim.model_copy(update=_OPTIM_SETTINGS | {"lr": config.distil.adapt_lr}),
        teacher.image_size,
        sampler.steps_per_epoch,
    )
    train_step = TrainStep(
        teacher.model,
        schedule,
        sampler.batch_size,
        teacher.source_preprocess,
        teacher.device_context,
        augmentation=TrainAugmentation(
            config.augment, teacher.preprocess, len(teacher.classes), config.seed, distributed
        ),
        distributed=distributed,
    )
    logger.info("Adapting the teacher to the dataset's classes for %d epochs.", config.distil.adapt_epochs)
    try:
        rng = create_rng(config.seed, RngStream.TEACHER, distributed.rank)
        with seed_torch_rng(rng, teacher.device_context.device):  # It may have dropout.
            Trainer(train_step, loader, ProgressReporter(schedule, sampler.batch_size, distributed), distributed).fit()
    except DivergenceError:
        raise ZooError(_DIVERGENCE_MESSAGE) from None
    average_batch_norm_statistics(teacher.model.eval(), 1, distributed)
    if not has_finite_weights(teacher.model):
        raise ZooError(_DIVERGENCE_MESSAGE)
