"""`zoo.train`: start or resume a run. All inputs are validated before the run directory is written."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from zoo.config import Config, Overrides, load_config
from zoo.data.cache import fits_in_memory, get_default_cache_side
from zoo.data.dataset import Dataset
from zoo.data.device_loader import ResidentLoader
from zoo.data.loader import TrainLoader
from zoo.data.sampler import get_default_batch_size
from zoo.data.training_split import TrainingData
from zoo.device import use_deterministic_cudnn, use_thread_count
from zoo.distributed import DistributedContext, init_distributed
from zoo.models import complete_options
from zoo.models.counts import count_parameters
from zoo.preprocess import Preprocess
from zoo.training import builder, resuming
from zoo.training.checkpoint import Checkpointer, Score, TrainerState, load_checkpoint
from zoo.training.finetune import PretrainedModel, inherit_architecture, inherit_resizing, load_pretrained_model
from zoo.training.memory_budget import DeviceMemoryBudget
from zoo.training.metrics_logger import MetricsLogger
from zoo.training.optim.learning_rate import apply_optimizer_defaults
from zoo.training.progress import ProgressReporter
from zoo.training.run_directory import RunDirectory, choose_default_directory, find_stored_config, is_torchrun_restart
from zoo.training.step import TrainStep
from zoo.training.teacher_adaptation import prepare_teacher
from zoo.training.teacher_models import load_teacher_model
from zoo.training.trainer import Trainer
from zoo.weights import ModelMetadata

logger = logging.getLogger(__name__)

_DEFAULT_TEACHER_IMAGE_SIZE = 224


@dataclass(frozen=True)
class TrainingResult:
    output_directory: Path
    best: Score
    last: Score
    seconds: float
    data_root: str
    example_image: Path | None
    """A val image, if the dataset stores its images as files."""


def train(
    config: str | Path | None = None,
    data: str | Path | None = None,
    output_directory: str | Path | None = None,
    *,
    overrides: Overrides = (),
    resume: bool = False,
    on_evaluation: Callable[[Score], object] | None = None,
    distributed: DistributedContext | None = None,
) -> TrainingResult:
    """Train a network, and save its best and last weights in `output_directory`.

    Args:
        config: A YAML file or the name of a shipped config. Defaults to the resumed run's config, or else `default`.
        data: A dataset path or name. Replaces `data.root`.
        output_directory: The run directory. Defaults to `runs/CONFIG`, with a numeric suffix if that exists.
        overrides: Values by dotted key, such as `{"train.epochs": 5}`, or `KEY=VALUE` strings.
        resume: Continue the run in `output_directory`, or start it if there is none.
        on_evaluation: Called in the main process with each score, after its weights are saved.
        distributed: An initialized process group. By default, a process that torchrun started joins its job.

    Raises:
        ZooError: The config, the data or the directory is invalid, or training diverged.
        TrainingInterrupted: SIGINT or SIGTERM stopped the run, which has saved a checkpoint.
    """
    with ExitStack() as stack:
        context = distributed or stack.enter_context(init_distributed())
        requested_config, path, resume = context.broadcast_from_main(
            lambda: _load_arguments(config, data, output_directory, overrides, resume, context)
        )
        run_directory = stack.enter_context(closing(RunDirectory(path, resume, context)))
        stack.enter_context(use_deterministic_cudnn())
        return _run_training(requested_config, run_directory, on_evaluation, context)


def resolve_config(
    config: Config,
    dataset: Dataset,
    data: TrainingData,
    pretrained_model: PretrainedModel | None = None,
    previous_state: TrainerState | None = None,
) -> tuple[Config, ModelMetadata]:
    """Return `config` with its null values replaced, and the metadata of the model that it trains.

    The resolved config is stored with the run, so that a later release's defaults cannot change the run.
    """
    source_metadata = pretrained_model.metadata if pretrained_model else None
    if previous_state:
        config = resuming.restore_data_settings(config, previous_state)
        source_metadata = previous_state.description if config.model.pretrained else None

    name, options = config.model.name, config.model.get_options()
    if source_metadata:
        name, options = inherit_architecture(config.model, source_metadata)
    assert name is not None
    config = inherit_resizing(config, source_metadata.preprocess if source_metadata else None)
    image_size = config.data.image_size
    assert image_size and config.data.resize_mode and config.data.crop_fraction and config.data.interpolation
    options = complete_options(name, options, image_size)
    preprocess = Preprocess(
        image_size=image_size,
        mode=config.data.resize_mode,
        resize=round(image_size / config.data.crop_fraction) if config.data.resize_mode == "crop" else image_size,
        interpolation=config.data.interpolation,
        bit_depth=data.train.bit_depth,
        **(source_metadata.preprocess.model_dump(include={"mean", "std"}) if source_metadata else {}),
    )
    metadata = ModelMetadata(
        model=name,
        options=options,
        classes=data.train.classes,
        preprocess=preprocess,
        held_out=data.held_out,
        trained_on=data.trained_on,
    )

    for source, side in (("The pack", dataset.packed_side), ("data.cache_side", config.data.cache_side)):
        if side and side < config.train_image_size:
            logger.warning(
                "%s downscales training images to %d px, below the training size of %d px.",
                *(source, side, config.train_image_size),
            )
    teacher_image_size = (config.distil.image_size or _DEFAULT_TEACHER_IMAGE_SIZE) if config.distil.teacher else 0
    cache_side = config.data.cache_side or get_default_cache_side(max(config.train_image_size, teacher_image_size))
    cache = fits_in_memory(data.train, cache_side) if config.data.cache is None else config.data.cache
    batch_size = config.train.batch_size or get_default_batch_size(len(data.train))
    model_settings = {"name": name} | {key: value for key, value in options.items() if key != "image_size"}
    sections = {
        "model": config.model.model_copy(update=model_settings),
        "data": config.with_data(root=dataset.reference, cache=cache, cache_side=cache_side).data,
        "train": config.train.model_copy(update={"batch_size": batch_size}),
        "optim": apply_optimizer_defaults(config.optim),
    }
    return config.model_copy(update=sections), metadata


def _load_arguments(
    config: str | Path | None,
    data: str | Path | None,
    output_directory: str | Path | None,
    overrides: Overrides,
    resume: bool,
    distributed: DistributedContext,
) -> tuple[Config, Path, bool]:
    """Return the requested config, the run directory, and whether to resume."""
    if output_directory is None:
        path = choose_default_directory(Path(config or "default").stem, resume, distributed)
    else:
        path = Path(output_directory).expanduser()
    source = config or (resume and find_stored_config(path)) or "default"
    requested_config = load_config(source, overrides).with_data(root=None if data is None else str(data))
    return requested_config, path, resume or is_torchrun_restart(path, distributed)


def _run_training(
    requested_config: Config,
    run_directory: RunDirectory,
    on_evaluation: Callable[[Score], object] | None,
    distributed: DistributedContext,
) -> TrainingResult:
    checkpoint = distributed.broadcast_from_main(
        lambda: load_checkpoint(path) if (path := run_directory.find_checkpoint()) else None
    )
    previous_state = checkpoint.state if checkpoint else None

    with distributed.propagate_errors():
        device_context = builder.choose_device_context(requested_config, distributed, previous_state)
        # A checkpoint has its own weights, so the pretrained ones and the teacher's need not exist any more.
        pretrained_model = None if checkpoint else load_pretrained_model(requested_config.model)
        stored_teacher = previous_state.teacher if previous_state else None
        teacher_model = load_teacher_model(requested_config.distil.teacher, stored_teacher)
        teacher_metadata = teacher_model.metadata if teacher_model else None
        parents = list(filter(None, (pretrained_model.metadata if pretrained_model else None, teacher_metadata)))
        dataset, data = builder.open_training_data(requested_config.data, parents, previous_state)
        config, metadata = resolve_config(requested_config, dataset, data, pretrained_model, previous_state)
        sampler = builder.create_sampler(config, data.train, distributed)
    # One process's scaled fp16 gradients must not be averaged with another's unscaled ones.
    distributed.require_same(
        (device_context.device.type, device_context.precision), "devices or precisions. Set device and precision"
    )
    # Cached images are downscaled, so all machines use the cache or none does.
    config = config.with_data(cache=all(distributed.gather(config.data.cache)))
    fingerprints = resuming.compute_fingerprints(data, distributed)
    if previous_state:
        resuming.require_same_run(previous_state, requested_config, config, fingerprints)

    train_step = builder.create_train_step(
        config, metadata, sampler, device_context, pretrained_model, distributed, teacher_model
    )
    budget = DeviceMemoryBudget(train_step)
    loader = builder.create_train_loader(
        config, data.train, sampler, metadata.preprocess, train_step, budget, distributed
    )
    if checkpoint:
        train_step.load_state_dict(checkpoint.state_dicts)
    del checkpoint, pretrained_model, teacher_model  # Free their tensors.
    state = TrainerState(
        settings=config.without_credentials().flatten(),
        description=metadata,
        teacher=teacher_metadata,
        data=fingerprints,
        precision=device_context.precision,
        device_type=device_context.device.type,
        processes=distributed.world_size,
        compute_threads=builder.choose_thread_count(device_context, loader, distributed, previous_state),
        kernels=builder.choose_train_kernels(train_step, loader, metadata, distributed, previous_state),
        **(previous_state.get_progress_fields() if previous_state else {}),
    )
    validator = builder.create_validator(config, metadata, data, sampler, device_context, budget, distributed, state)

    start_time = time.perf_counter()
    with ExitStack() as stack:
        metrics_logger = None
        with distributed.propagate_errors():
            if distributed.is_main_process:
                run_directory.initialize(config.without_credentials(), state.step)
                metrics_logger = stack.enter_context(closing(MetricsLogger(run_directory.path, state.metrics_bytes)))
        _log_run_summary(config, data, train_step, loader, state, run_directory.path)
        stack.enter_context(use_thread_count(state.compute_threads))
        if train_step.teacher and not previous_state:
            prepare_teacher(train_step.teacher, config, sampler, loader, data.val, distributed)
        progress = ProgressReporter(
            train_step.schedule, sampler.batch_size, distributed, metrics_logger, state.step, state.unreported_losses
        )
        Trainer(
            train_step,
            loader,
            progress,
            distributed,
            validator=validator,
            checkpointer=Checkpointer(run_directory.path, state, config.train.save_minutes, metrics_logger),
            on_evaluation=on_evaluation if distributed.is_main_process else None,
        ).fit(state.step)

    assert validator.best and validator.last
    example_image = data.val.get_source(0)
    return TrainingResult(
        output_directory=run_directory.path,
        best=validator.best,
        last=validator.last,
        seconds=time.perf_counter() - start_time,
        data_root=dataset.reference,
        example_image=example_image if isinstance(example_image, Path) else None,
    )


def _log_run_summary(
    config: Config, data: TrainingData, train_step: TrainStep, loader: TrainLoader, state: TrainerState, path: Path
) -> None:
    schedule = train_step.schedule
    processes = f", {state.processes} processes" if state.processes > 1 else ""
    held_out = " held out" if data.held_out else ""
    cached = ", cached on the device" if isinstance(loader, ResidentLoader) else ", cached" if loader.is_cached else ""
    resuming = f", resuming after step {state.step:,} of {schedule.total_steps:,}" if state.step else ""
    logger.info(
        f"Model  {config.model.name}, {count_parameters(train_step.model):,} parameters, "
        f"{config.data.image_size} px, on {train_step.device_context}{processes}\n"
        f"Data   {config.data.root}: {len(data.train.classes):,} classes, "
        f"{len(data.train):,} train and {len(data.val):,} val images{held_out}{cached}\n"
        f"Recipe {config.train.epochs} epochs of {schedule.steps_per_epoch:,} steps, "
        f"batch {train_step.batch_size}, {config.optim.name} at learning rate {train_step.learning_rate}\n"
        f"Output {path}{resuming}"
    )
