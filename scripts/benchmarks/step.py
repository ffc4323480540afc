"""One training step, with fused SGD on both sides, against the peer network."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import zoo
from scripts.benchmarks.harness import BenchmarkWorker, Workload, measure_median_seconds, print_header, print_row
from scripts.benchmarks.peers import create_peer_network
from zoo.config import load_config
from zoo.data.loader import Batch
from zoo.device import DeviceContext
from zoo.models import complete_options
from zoo.preprocess import Preprocess
from zoo.training.cuda_graph import WARMUP_CALL_COUNT, CudaGraphRunner
from zoo.training.schedule import Schedule
from zoo.training.step import TrainStep

BATCH_SIZES = {"cpu": 32, "cuda": 256}
_STEPS_PER_ROUND = {"cpu": 1, "cuda": 10}
CLASS_COUNT = 1000


@dataclass(frozen=True)
class Case:
    name: str
    image_size: int = 224
    options: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        options = (f"{key}={value}" for key, value in self.options.items())
        return f"{' '.join([self.name, *options])}, {self.image_size} px"


DEFAULT_CASES = [Case(name) for name in zoo.list_models()]
VARIANT_CASES = [
    Case("shufflenet_v1", 224, {"groups": 8}),
    Case("shufflenet_v1", 160, {"width": 1.5}),
    Case("shufflenet_v1", 128, {"groups": 8, "width": 2.0}),
    Case("shufflenet_v2", 160, {"width": 1.5}),
]


class PeerSettings(NamedTuple):
    channels_last: bool
    mixed_precision: bool
    compiled: bool = False

    def __str__(self) -> str:
        return ", ".join(name.replace("_", "-") for name in self._fields if getattr(self, name)) or "eager float32"

    def get_dtype(self, device: str) -> torch.dtype:
        if not self.mixed_precision:
            return torch.float32
        return torch.float16 if DeviceContext.choose(device).precision == "fp16" else torch.bfloat16

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format


def create_peer_step(case: Case, settings: PeerSettings, device: str) -> Callable[[Tensor, Tensor], object]:
    """On CUDA the whole step, optimizer included, is one graph, and cuDNN selects its algorithms by timing."""
    torch.backends.cudnn.benchmark = True
    options, dtype = complete_options(case.name, case.options, case.image_size), settings.get_dtype(device)
    model: Any = create_peer_network(case.name, CLASS_COUNT, **options)
    model.to(device, memory_format=settings.memory_format)
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, weight_decay=4e-5, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    # Each worker autotunes for itself, because cached results may come from a GPU that was busy.
    forward = (
        torch.compile(model, dynamic=False, options={"autotune_local_cache": False}) if settings.compiled else model
    )

    def run_step(images: Tensor, labels: Tensor) -> None:
        with torch.autocast(device, dtype if settings.mixed_precision else None, enabled=settings.mixed_precision):
            logits = forward(images.contiguous(memory_format=settings.memory_format))
            loss = F.cross_entropy(logits, labels, label_smoothing=0.1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return partial(CudaGraphRunner(torch.device(device)), run_step)


def prepare_peer(case: Case, settings: PeerSettings, device: str, batch_size: int) -> Workload:
    """The peer's input is already normalized, in its dtype and layout."""
    shape = batch_size, 3, case.image_size, case.image_size
    images = torch.randn(shape, device=device).to(settings.get_dtype(device), memory_format=settings.memory_format)
    labels = torch.randint(CLASS_COUNT, (batch_size,), device=device)
    return _repeat_step(partial(create_peer_step(case, settings, device), images, labels), device)


def prepare_zoo(case: Case, device: str, batch_size: int) -> Workload:
    """zoo's step also normalizes its uint8 input. On CUDA it uses the fused kernels, as a long run does."""
    size, context = case.image_size, DeviceContext.choose(device)
    config = load_config("default", {"optim.name": "sgd", "train.start_scale": 1, "train.fused": device == "cuda"})
    model = zoo.create_model(case.name, CLASS_COUNT, **complete_options(case.name, case.options, size))
    schedule = Schedule(config.train, config.optim, size, steps_per_epoch=100)
    train_step = TrainStep(model, schedule, batch_size, Preprocess(image_size=size, resize=size), context)
    images = torch.randint(256, (batch_size, size, size, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    batch = Batch(images, torch.randint(CLASS_COUNT, (batch_size,), device=device))
    return _repeat_step(partial(train_step, 0, batch), device)


def print_step_header(*extra_titles: str) -> None:
    print_header("Step", "Peer, images/s", "zoo", "Ratio", "Peer, peak MB", "zoo", "Ratio", *extra_titles)


def compare_steps(
    case: Case, peer: BenchmarkWorker, candidate: BenchmarkWorker, device: str, batch_size: int, *extra_cells: object
) -> None:
    """Print the row of `case`, and close both workers."""
    workers = peer, candidate
    rates = [batch_size * _STEPS_PER_ROUND[device] / seconds for seconds in measure_median_seconds(workers, 11)]
    peaks = [worker.measure(_measure_peak_megabytes) for worker in workers]
    print_row(case, *rates, f"{rates[1] / rates[0]:.2f}x", *peaks, f"{peaks[1] / peaks[0]:.2f}x", *extra_cells)
    for worker in workers:
        worker.close()


def tune_peer(case: Case, device: str, may_compile: bool) -> tuple[PeerSettings, BenchmarkWorker]:
    """Return the fastest eager settings, or those settings compiled if that is faster."""

    def start_worker(settings: PeerSettings) -> BenchmarkWorker:
        return BenchmarkWorker(partial(prepare_peer, case, settings, device, BATCH_SIZES[device]))

    precisions = (True,) if device == "cuda" else (True, False)
    candidates = [PeerSettings(channels_last, mixed) for channels_last in (True, False) for mixed in precisions]
    workers = {settings: start_worker(settings) for settings in candidates}
    best = _keep_fastest_worker(workers)
    if may_compile:
        compiled = best._replace(compiled=True)
        workers[compiled] = start_worker(compiled)
        best = _keep_fastest_worker(workers)
    return best, workers[best]


def report_steps(device: str, pattern: str, each_network_once: bool, may_compile: bool) -> None:
    print_step_header("Peer's fastest settings")
    cases = DEFAULT_CASES + ([] if each_network_once else VARIANT_CASES)
    for case in sorted(cases, key=lambda case: not case.name.startswith("shufflenet")):
        if re.search(pattern, str(case)):
            candidate = BenchmarkWorker(partial(prepare_zoo, case, device, BATCH_SIZES[device])).wait_until_ready()
            settings, peer = tune_peer(case, device, may_compile)
            compare_steps(case, peer, candidate, device, BATCH_SIZES[device], settings)


def _repeat_step(run_step: Callable[[], object], device: str) -> Workload:
    if device == "cuda":
        for _ in range(WARMUP_CALL_COUNT):
            run_step()
        torch.cuda.reset_peak_memory_stats()  # The peak is then that of the captured step, without any autotuning.
    return lambda: [run_step() for _ in range(_STEPS_PER_ROUND[device])]


def _measure_peak_megabytes(workload: Workload) -> float:
    """The most that the step's tensors hold at once. On CUDA it includes the model, the optimizer and the batch."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e6
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        workload()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))) / 1e6


def _keep_fastest_worker(workers: dict[PeerSettings, BenchmarkWorker]) -> PeerSettings:
    _, best = min(zip(measure_median_seconds(list(workers.values()), 3), workers, strict=True))
    for settings in workers.keys() - {best}:
        workers.pop(settings).close()
    return best
