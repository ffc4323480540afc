"""Whole commands, start-up included, against the stock script."""

import json
import os
import shutil
from pathlib import Path
from statistics import fmean, median

import torch

from scripts.benchmarks.harness import print_header, print_row, time_module
from scripts.benchmarks.peers import create_peer_network
from zoo.preprocess import Preprocess
from zoo.weights import ModelMetadata, save_weights

_STOCK_MODULE = "scripts.benchmarks.stock"
_SEEDS = range(3)
_EPOCHS_TO_TRY = (2, 3, 4, 6, 8, 12, 20, 30)


def report_scoring(photos: Path, device: str) -> None:
    """Both sides score the same weights."""
    zoo_weights, stock_weights = photos.with_name("zoo.safetensors"), photos.with_name("stock.pt")
    classes = tuple(sorted(path.name for path in (photos / "val").iterdir()))
    preprocess = Preprocess(image_size=224, resize=256)
    metadata = ModelMetadata(model="shufflenet_v2", options={}, classes=classes, preprocess=preprocess)
    model = metadata.build_model()
    save_weights(zoo_weights, model, metadata)
    names = create_peer_network("shufflenet_v2", len(classes)).state_dict()
    torch.save(dict(zip(names, model.state_dict().values(), strict=True)), stock_weights)

    commands = {
        "Stock script": (_STOCK_MODULE, "predict", photos, stock_weights),
        "`zoo predict`": ("zoo", "predict", zoo_weights, photos / "val"),
        "`zoo eval`": ("zoo", "eval", zoo_weights, "--data", photos),
    }
    rounds = [[time_module(*command, "--device", device) for command in commands.values()] for _ in range(3)]
    times = [median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True)]
    print_header("5,000 photos, ShuffleNet v2, 224 px", "Seconds", "Ratio")
    for title, seconds in zip(commands, times, strict=True):
        print_row(title, f"{seconds:.1f}", f"{times[0] / seconds:.2f}x")
    stock, zoo = ([line.split()[1] for line in output.splitlines()] for _, output in rounds[0][:2])
    agreement_count = sum(classes[int(index)] == name for index, name in zip(stock, zoo, strict=True))
    print(f"\nThe two agree on {agreement_count:,} of {len(zoo):,} predictions.")


def report_time_to_accuracy(flowers: Path, output_directory: Path, device: str) -> None:
    """zoo's time is that of the shortest `default` run whose mean final accuracy reaches the stock recipe's."""

    def run_stock(seed: int) -> tuple[float, float]:
        arguments = "--size", 128, "--seed", seed, "--device", device
        seconds, output = time_module(_STOCK_MODULE, "train", flowers, output_directory / "stock.pt", *arguments)
        return seconds, json.loads(output)["top1"]

    def run_zoo(epochs: int, seed: int) -> tuple[float, float]:
        shutil.rmtree(os.environ["ZOO_CACHE"], ignore_errors=True)  # Every run pays for decoding.
        run_directory = output_directory / f"run-{epochs}-{seed}"
        settings = f"train.epochs={epochs}", f"seed={seed}", f"device={device}", "data.image_size=128"
        seconds, _ = time_module(
            "zoo", "train", "--config", "default", "--data", flowers, "--out", run_directory, *settings
        )
        return seconds, json.loads((run_directory / "metrics.jsonl").read_text().splitlines()[-1])["top1"]

    def report_runs(title: str, runs: list[tuple[float, float]], baseline: float | None) -> tuple[float, float]:
        seconds, top1 = map(fmean, zip(*runs, strict=True))
        each = ", ".join(f"{score:.1f}" for _, score in runs)
        print_row(title, f"{top1:.1f}% ({each})", f"{seconds:.1f}", f"{(baseline or seconds) / seconds:.1f}x")
        return seconds, top1

    print_header("Flowers, ShuffleNet v2, 128 px", "Final top-1 (3 seeds)", "Seconds", "Ratio")
    stock_seconds, target = report_runs("Stock, 30 epochs", [run_stock(seed) for seed in _SEEDS], None)
    for epochs in _EPOCHS_TO_TRY:
        if report_runs(f"zoo, {epochs} epochs", [run_zoo(epochs, seed) for seed in _SEEDS], stock_seconds)[1] >= target:
            return
