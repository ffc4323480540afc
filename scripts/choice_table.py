"""Measure the shipped checkpoints in ONNX Runtime, for docs/checkpoints.md: python -m scripts.choice_table FLOWERS"""

import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

from scripts.bootstrap import ROOT
from zoo.export.api import ExportMeasurement, export_model
from zoo.weights.registry import load_registry

PAGE_PATH, PLOT_PATH = ROOT / "docs" / "checkpoints.md", ROOT / "docs" / "checkpoints.svg"
_MARKERS = {"float32": "o", "int8": "s"}


def measure_checkpoint(name: str, flowers_path: str) -> list[ExportMeasurement]:
    """Return the float32 measurement, then the int8 export."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        result = export_model(
            name, "onnx", Path(temporary_directory, "model.onnx"), precision="int8", data=flowers_path
        )
    assert result.float32_baseline
    return [result.float32_baseline, result.measurement]


def format_table(results: dict[str, list[ExportMeasurement]]) -> str:
    lines = ["| Checkpoint | Top-1 | MB | ms | int8: top-1 | MB | ms |", "|---|" + "--:|" * 6]
    for name, exports in results.items():
        cells = (
            f"{_get_top1(export):.1f}% | {export.size_bytes / 1e6:.1f} | {export.latency_ms:.2f}" for export in exports
        )
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def save_plot(results: dict[str, list[ExportMeasurement]]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "zoo", "axes.spines.top": False})
    figure, (latency_axes, size_axes) = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    for index, (name, exports) in enumerate(results.items()):
        scores, color = [_get_top1(export) for export in exports], f"C{index}"
        latencies, sizes = [export.latency_ms for export in exports], [export.size_bytes / 1e6 for export in exports]
        for axes, x_values in ((latency_axes, latencies), (size_axes, sizes)):
            axes.plot(x_values, scores, color=color, label=name.partition(".")[0] if axes is latency_axes else None)
            for export, x, score in zip(exports, x_values, scores, strict=True):
                axes.plot(x, score, _MARKERS[export.precision], color=color)
    for precision, marker in _MARKERS.items():
        size_axes.plot([], [], marker, color="grey", label=precision)
    latency_axes.set(xlabel="Latency, ms", ylabel="Top-1 on the flowers, %", xlim=0)
    size_axes.set(xlabel="File size, MB", xlim=0)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(PLOT_PATH, metadata={"Date": None, "Creator": None})


def _get_top1(measurement: ExportMeasurement) -> float:
    assert measurement.summary
    return measurement.summary.top1


if __name__ == "__main__":
    results = {
        name: measure_checkpoint(name, sys.argv[1])
        for name, checkpoint in load_registry().items()
        if checkpoint.is_shipped
    }
    page = PAGE_PATH.read_text(encoding="utf-8")
    PAGE_PATH.write_text(
        re.sub(r"(?s)(?<=<!-- table -->\n).*(?=<!-- /table -->)", format_table(results) + "\n", page), "utf-8"
    )
    save_plot(results)
