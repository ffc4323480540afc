"""`zoo bench`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from zoo.cli.console import print_table
from zoo.cli.options import ConfigName, Data, Json, Overrides, Quiet


def bench(
    overrides: Overrides = None,
    config: ConfigName = "default",
    data: Data = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each part.")] = 3,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Time a config's loader and training step separately, and report the bottleneck."""
    from zoo.config import load_config

    loaded_config = load_config(config, overrides or ()).with_data(root=data)

    from zoo.bench import run_benchmark
    from zoo.device import tune_process

    tune_process()
    result = run_benchmark(loaded_config, seconds)
    if as_json:
        conclusion = {"images_per_second": result.images_per_second, "limit": result.limit, "advice": result.advice}
        print(json.dumps(asdict(result) | conclusion))
        return
    print(f"{result.model} at {result.image_size} px, batch {result.batch_size}, on {result.runtime}\n")
    print_table(
        [
            (
                "Loader",
                round(result.loader_images_per_second),
                f"images/s, from {result.source}, {result.workers} workers",
            ),
            ("Step", round(result.step_images_per_second), "images/s"),
            ("Together", round(result.images_per_second), "images/s, estimated from those two"),
            ("Inference", f"{result.latency_ms:.1f}", "ms for one image in float32"),
        ]
    )
    print(f"\nThe {result.limit} limits this run. To go faster:", *result.advice, sep="\n  ")
