"""The GPU figures, most important first. All networks first compile at once, into the caches on disk."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from scripts.benchmarks.harness import BenchmarkWorker, print_header, print_row, time_module
from scripts.benchmarks.loader import report_training
from scripts.benchmarks.step import (
    BATCH_SIZES,
    Case,
    PeerSettings,
    compare_steps,
    prepare_peer,
    prepare_zoo,
    print_step_header,
)


@dataclass(frozen=True)
class Plan:
    device: str
    cases: tuple[Case, ...]
    peer_settings: PeerSettings
    batch_size: int
    batch_count: int
    seed_count: int
    flowers_overrides: tuple[str, ...] = ()


FULL_PLAN = Plan(
    "cuda",
    tuple(map(Case, ("shufflenet_v2", "channelnet_v1", "shufflenet_v1", "channelnet_v2", "channelnet_v3"))),
    PeerSettings(channels_last=True, mixed_precision=True, compiled=True),
    BATCH_SIZES["cuda"],
    batch_count=60,
    seed_count=3,
)
DRY_RUN_PLAN = Plan(
    "cpu",
    (Case("shufflenet_v2", 32, {"width": 0.5}),),
    PeerSettings(channels_last=True, mixed_precision=False),
    batch_size=4,
    batch_count=1,
    seed_count=1,
    flowers_overrides=("model.width=0.5", "data.image_size=32", "train.epochs=1"),
)


def report_gpu_steps(plan: Plan) -> None:
    """Each timed worker starts alone, so that the peer's autotuning has the GPU to itself."""
    pairs = [
        (
            partial(prepare_peer, case, plan.peer_settings, plan.device, plan.batch_size),
            partial(prepare_zoo, case, plan.device, plan.batch_size),
        )
        for case in plan.cases
    ]
    if plan.peer_settings.compiled:
        for worker in [BenchmarkWorker(prepare) for pair in pairs for prepare in pair]:
            with suppress(EOFError):  # The timed worker tries again, with all of the GPU's memory.
                worker.close()
    print_step_header()
    for case, pair in zip(plan.cases, pairs, strict=True):
        try:
            peer, candidate = (BenchmarkWorker(prepare).wait_until_ready() for prepare in pair)
            compare_steps(case, peer, candidate, plan.device, plan.batch_size)
        except EOFError:
            print_row(case, "failed with the error above")


def report_gpu_training(plan: Plan, photos: Path) -> None:
    report_training(photos, plan.cases[0], plan.peer_settings, plan.device, plan.batch_size, plan.batch_count)


def report_flowers(plan: Plan, flowers: Path, output_directory: Path) -> None:
    """The accuracy runs share the GPU and fill the caches. The timed command then runs alone."""

    def train(name: str, *overrides: str) -> tuple[float, float]:
        options = "--config", "flowers/shufflenet_v2", "--data", flowers, "--out", output_directory / name, "--json"
        seconds, output = time_module(
            "zoo", "train", *options, f"device={plan.device}", *plan.flowers_overrides, *overrides
        )
        return seconds, json.loads(output)["last"]["top1"]

    paths = {"unfused": False, "fused": plan.device == "cuda"}
    with ThreadPoolExecutor(len(paths) * plan.seed_count) as pool:
        runs = {
            path: [
                pool.submit(train, f"{path}-{seed}", f"seed={seed}", f"train.fused={fused}")
                for seed in range(plan.seed_count)
            ]
            for path, fused in paths.items()
        }
    print_header("flowers/shufflenet_v2", "Top-1", "Seconds")
    for path, futures in runs.items():
        scores = [future.result()[1] for future in futures]
        print_row(
            f"{path}, mean over seeds", f"{fmean(scores):.1f}% ({', '.join(f'{score:.1f}' for score in scores)})", ""
        )
    seconds, top1 = train("default")
    print_row("whole command, default settings, warm caches", f"{top1:.1f}%", f"{seconds:.1f}")
