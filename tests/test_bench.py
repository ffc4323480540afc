from pathlib import Path

import pytest

from zoo.bench import BenchmarkResult


def test_bench_reports_the_bottleneck_and_writes_no_run(cli, color_dataset):
    arguments = "bench", "--data", color_dataset, "--seconds", 0.05, "data.image_size=32"
    result = cli(*arguments, "data.workers=1", "data.cache=false", "--json").json
    assert (result["source"], result["workers"], result["batch_size"]) == ("files", 1, 48)
    assert result["images_per_second"] == result[f"{result['limit']}_images_per_second"]
    assert "limits this run" in cli(*arguments).out
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("source", "loader", "limit", "advice"),
    [
        ("files", 100, "loader", "zoo data pack"),
        ("pack", 100, "loader", "data.cache"),
        ("files", 900, "step", "batch_size"),
    ],
)
def test_advice_matches_the_bottleneck(source, loader, limit, advice):
    result = BenchmarkResult("shufflenet_v2", "cuda, bf16", 224, 64, 4, source, loader, 500, 1)
    assert result.limit == limit
    assert advice in " ".join(result.advice)
