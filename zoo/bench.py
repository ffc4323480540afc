"""`zoo bench`: the loader and the step, timed separately."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import torch

from zoo.config import Config
from zoo.data.loader import BatchRequest
from zoo.device import count_usable_cores, synchronize, use_deterministic_cudnn, use_thread_count
from zoo.inference.classifier import Classifier
from zoo.training import builder
from zoo.training.api import resolve_config
from zoo.training.finetune import load_pretrained_model
from zoo.training.memory_budget import DeviceMemoryBudget

_WARMUP_CALL_COUNT = 3


@dataclass(frozen=True)
class BenchmarkResult:
    """The field names are the keys of `zoo bench --json`."""

    model: str
    runtime: str
    image_size: int
    batch_size: int
    workers: int
    source: str
    """Where the loader reads from: memory, pack or files."""
    loader_images_per_second: float
    step_images_per_second: float
    latency_ms: float

    @property
    def images_per_second(self) -> float:
        """Workers load while the step runs. Without workers, the two run sequentially."""
        rates = self.loader_images_per_second, self.step_images_per_second
        return min(rates) if self.workers else 1 / sum(1 / rate for rate in rates)

    @property
    def limit(self) -> str:
        return "loader" if self.loader_images_per_second < self.step_images_per_second else "step"

    @property
    def advice(self) -> list[str]:
        if self.limit == "step":
            advice = ["Lower data.image_size or model.width: the time is quadratic in each."]
            if self.runtime.startswith("cpu"):
                return [*advice, "Use a GPU."]
            return [*advice, "Raise train.batch_size: small batches leave a GPU waiting for kernel launches."]
        advice = []
        if self.source == "files":
            advice.append("Pack the dataset with `zoo data pack`.")
        if self.source != "memory":
            advice.append("Set data.cache=true if the decoded images fit in memory.")
        if self.workers < count_usable_cores() - 1:
            advice.append(f"Raise data.workers, up to {count_usable_cores() - 1}.")
        return advice or ["Use a machine with more cores, or lower data.image_size."]


def run_benchmark(config: Config, seconds: float) -> BenchmarkResult:
    """Each of the three measurements takes about `seconds`, at the run's final image size."""
    device_context = builder.choose_device_context(config)
    dataset, data = builder.open_training_data(config.data)
    pretrained_model = load_pretrained_model(config.model)
    config, metadata = resolve_config(config, dataset, data, pretrained_model)
    sampler = builder.create_sampler(config, data.train)
    train_step = builder.create_train_step(config, metadata, sampler, device_context, pretrained_model)
    loader = builder.create_train_loader(
        config, data.train, sampler, metadata.preprocess, train_step, DeviceMemoryBudget(train_step)
    )

    device, last_step = device_context.device, train_step.schedule.total_steps - 1
    requests = (BatchRequest(step, train_step.max_input_size) for step in itertools.count())
    with use_thread_count(builder.choose_thread_count(device_context, loader)), use_deterministic_cudnn():
        builder.choose_train_kernels(train_step, loader, metadata)
        with closing(loader.load_batches(requests)) as batches:
            # Drain the prefetched batches, and then take one batch from each worker per call.
            for _ in range(2 * loader.worker_count + 1):
                batch = next(batches)
            count = max(1, loader.worker_count)
            loader_time = _measure_call_time(lambda: [next(batches) for _ in range(count)], seconds, device) / count
        step_time = _measure_call_time(lambda: train_step(last_step, batch), seconds, device)
    classifier = Classifier(metadata.build_model(), metadata, str(device))
    image = classifier.preprocess(batch.images[0].cpu())[None]
    return BenchmarkResult(
        model=metadata.model,
        runtime=str(device_context),
        image_size=config.train_image_size,
        batch_size=sampler.batch_size,
        workers=loader.worker_count,
        source="memory" if loader.is_cached else "files" if dataset.packed_side is None else "pack",
        loader_images_per_second=sampler.batch_size / loader_time,
        step_images_per_second=sampler.batch_size / step_time,
        latency_ms=1000 * _measure_call_time(lambda: classifier.predict_logits(image), seconds, device),
    )


def _measure_call_time(function: Callable[[], object], seconds: float, device: torch.device) -> float:
    """The host synchronizes with the device only at the end, as in training."""
    for _ in range(_WARMUP_CALL_COUNT):
        function()
    synchronize(device)
    start_time, call_count = time.perf_counter(), 0
    while not call_count or time.perf_counter() - start_time < seconds:
        function()
        call_count += 1
    synchronize(device)
    return (time.perf_counter() - start_time) / call_count
