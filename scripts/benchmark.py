"""zoo against what users could set up themselves, as ratios from one run. docs/speed.md has the method.

python -m scripts.benchmark step loader scoring accuracy --photos DIR --flowers DIR
python -m scripts.benchmark gpu --photos DIR --flowers DIR
"""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from scripts.benchmarks import commands, gpu, loader, step
from scripts.benchmarks.photos import replicate_photos
from zoo.device import count_usable_cores

# The option that each section requires, if any.
SECTIONS = {
    "step": None,
    "loader": "photos",
    "scoring": "photos",
    "accuracy": "flowers",
    "end-to-end": "photos",
    "inference": "weights",
    "gpu": None,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--photos", type=Path, help="class directories with a few dozen ImageNet-sized JPEGs")
    parser.add_argument("--flowers", type=Path, help="the flowers, with their train and val directories")
    parser.add_argument("--only", default="", help="step: time only the cases whose title matches this pattern")
    parser.add_argument("--each-network-once", action="store_true", help="step: omit other groups and sizes")
    parser.add_argument("--no-compile", action="store_true", help="step: do not try torch.compile for the peer")
    parser.add_argument("--weights", nargs="+", default=[], help="inference: the trained weights to export")
    parser.add_argument("--formats", nargs="+", default=["onnx", "executorch", "ncnn"], help="inference: the runtimes")
    parser.add_argument("--dry-run", action="store_true", help="gpu: run at a tiny size on the CPU, to test the script")
    options = parser.parse_args()
    for section in options.sections:
        if (required := SECTIONS[section]) and not getattr(options, required):
            parser.error(f"{section} requires --{required}")
    if "gpu" in options.sections and options.device != "cuda" and not options.dry_run:
        parser.error("gpu requires a CUDA device or --dry-run")
    return options


def run_sections(options: argparse.Namespace, directory: Path) -> None:
    device, photos = options.device, directory / "photos"
    if options.photos:
        replicate_photos(options.photos, photos, *((8, 2) if options.dry_run else ()))

    def report_end_to_end() -> None:
        settings, peer = step.tune_peer(loader.TRAINING_CASE, device, may_compile=True)
        peer.close()
        loader.report_training(photos, loader.TRAINING_CASE, settings, device, step.BATCH_SIZES[device])

    def report_inference() -> None:
        from scripts.benchmarks import inference  # It needs the export extras.

        inference.report_latencies(options.weights, options.formats, directory)

    def report_gpu() -> None:
        plan = gpu.DRY_RUN_PLAN if options.dry_run else gpu.FULL_PLAN
        gpu.report_gpu_steps(plan)
        if options.photos:
            gpu.report_gpu_training(plan, photos)
        if options.flowers:
            gpu.report_flowers(plan, options.flowers, directory)

    reports: dict[str, Callable[[], None]] = {
        "step": lambda: step.report_steps(device, options.only, options.each_network_once, not options.no_compile),
        "loader": lambda: loader.report_loaders(photos, device),
        "scoring": lambda: commands.report_scoring(photos, device),
        "accuracy": lambda: commands.report_time_to_accuracy(options.flowers, directory, device),
        "end-to-end": report_end_to_end,
        "inference": report_inference,
        "gpu": report_gpu,
    }
    for section in options.sections:
        reports[section]()


if __name__ == "__main__":
    arguments = parse_arguments()
    hardware = torch.cuda.get_device_name() if arguments.device == "cuda" else platform.machine()
    print(f"{hardware}, {count_usable_cores()} cores, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["ZOO_CACHE"] = f"{temporary_directory}/cache"
        run_sections(arguments, Path(temporary_directory))
