"""`zoo.export_model`: write to a temporary path, reload, verify against the source model, then rename."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from zoo.config import Overrides, parse_dataset_options
from zoo.data.evaluation_split import select_evaluation_samples
from zoo.data.samples import Samples
from zoo.device import use_thread_count
from zoo.errors import ZooError, format_suggestion
from zoo.evaluation import Summary, evaluate_samples, open_dataset
from zoo.export.exporters import EXPORTERS, ExportGraph, export_graph
from zoo.export.passes import rewrite_for_export
from zoo.export.previous_export import SAFETENSORS_EXPORT_METADATA, is_export_directory, is_export_file
from zoo.export.quantization import load_calibration_batches, select_disjoint_splits
from zoo.export.verification import measure_latency_ms, verify_accuracy, verify_logits
from zoo.extras import require_extra
from zoo.filesystem import require_replaceable, write_directory_atomically, write_file_atomically
from zoo.inference.classifier import Classifier, load
from zoo.inference.exported import ExportedClassifier, ExportMetadata, detect_export_format
from zoo.inference.predictor import Predictor
from zoo.limits import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from zoo.termination import unwind_on_termination
from zoo.weights import find_weights, load_weights, save_weights

logger = logging.getLogger(__name__)

FORMATS = (*EXPORTERS, "safetensors")
_FORMATS_BY_PRECISION = {"float32": FORMATS, "float16": ("safetensors",), "int8": ("onnx", "executorch")}


@dataclass(frozen=True)
class ExportMeasurement:
    precision: str
    size_bytes: int
    latency_ms: float
    """The median for one image on one thread."""
    summary: Summary | None
    """The score on the val split of `data`, or None without `data`."""


@dataclass(frozen=True)
class ExportResult:
    path: Path
    format: str
    measurement: ExportMeasurement
    float32_baseline: ExportMeasurement | None
    """For int8, the measurement of a temporary float32 export in the same runtime."""


def export_model(
    weights: str | Path,
    format: str,
    output_path: str | Path,
    *,
    precision: str = "float32",
    image_size: int | None = None,
    data: str | Path | None = None,
    max_loss: float | None = None,
    overrides: Overrides = (),
    on_measurement: Callable[[ExportMeasurement], None] | None = None,
) -> ExportResult:
    """Export `weights` to `output_path`, and verify the file in its own runtime.

    Args:
        weights: A weight file, run directory, checkpoint name or URL.
        format: onnx, pt2, executorch, ncnn or safetensors.
        output_path: The file to write, or for ncnn the directory. Only an earlier export is overwritten.
        precision: float32; float16 for safetensors; int8 for onnx and executorch.
        image_size: The input size. Defaults to that of the weights.
        data: A dataset whose val split verifies the accuracy. int8 requires it, and calibrates on its train split.
        max_loss: The top-1 loss allowed on `data`, in percentage points. Defaults to 1, or two images if that is more.
        overrides: `data.classes`, `data.group_column` or `data.bit_depth`, by dotted key. The export stores the depth.
        on_measurement: Called with each measurement before its accuracy is verified, so also for a rejected export.

    Raises:
        ZooError: An argument is invalid, a file is inaccessible, or verification fails. `output_path` is unchanged.
    """
    _validate_arguments(format, precision, image_size, data is not None, max_loss)
    require_extra(format, f"Export to {format}")
    try:
        output_path, weights_path = Path(output_path).expanduser(), find_weights(weights)
        if source_format := detect_export_format(weights_path):
            raise ZooError(f"{weights_path} is an export ({source_format}). Export from the weight file or the run.")
        _check_output_path(output_path, weights_path, format)
        output_path = output_path.resolve()
        model, metadata = load_weights(weights_path)
        metadata = metadata.with_bit_depth(parse_dataset_options(overrides).bit_depth)
        source = Classifier(model, metadata.with_image_size(image_size) if image_size else metadata)
        val_samples, calibration_batches = _load_data(data, overrides, source, precision)
        source_summary = None
        if val_samples:
            source_evaluation = evaluate_samples(source, val_samples)
            source_evaluation.log_unreadable()
            source_summary = source_evaluation.summarize()

        def write_and_verify(path: Path, file_precision: str) -> ExportMeasurement:
            logger.info("Writing and verifying the %s export.", file_precision)
            _write_export(source, format, file_precision, path, calibration_batches)
            if file_precision != "int8":
                verify_logits(source, _load_export(path, format), file_precision)
            measurement = _measure_export(path, format, file_precision, val_samples)
            if on_measurement:
                on_measurement(measurement)
            if source_summary and measurement.summary:
                verify_accuracy(source_summary, measurement.summary, max_loss)
            return measurement

        float32_baseline = None
        if precision == "int8":
            with unwind_on_termination(), tempfile.TemporaryDirectory() as temporary_directory:
                float32_baseline = write_and_verify(Path(temporary_directory, "float32"), "float32")
        write_atomically = write_directory_atomically if format == "ncnn" else write_file_atomically
        with write_atomically(output_path) as temporary_path:
            measurement = write_and_verify(temporary_path, precision)
            _check_output_path(output_path, weights_path, format)  # Another process may have created it since.
            if output_path.is_dir():
                shutil.rmtree(output_path)
    except OSError as error:
        raise ZooError(f"Cannot export to {output_path}: {error}") from error
    return ExportResult(output_path, format, measurement, float32_baseline)


def _validate_arguments(
    file_format: str, precision: str, image_size: int | None, has_data: bool, max_loss: float | None
) -> None:
    if file_format not in FORMATS:
        raise ZooError(f"Unknown export format '{file_format}'. {format_suggestion(str(file_format), FORMATS)}")
    if precision not in _FORMATS_BY_PRECISION:
        raise ZooError(f"Unknown precision '{precision}'. Choose from: {', '.join(_FORMATS_BY_PRECISION)}.")
    if file_format not in (formats := _FORMATS_BY_PRECISION[precision]):
        raise ZooError(f"{precision} export supports only {' and '.join(formats)}, got format '{file_format}'.")
    if image_size is not None and not (isinstance(image_size, int) and MIN_IMAGE_SIZE <= image_size <= MAX_IMAGE_SIZE):
        raise ZooError(f"image_size must be an integer from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}, got {image_size!r}.")
    if max_loss is not None and not max_loss >= 0:
        raise ZooError(f"max_loss must be at least 0, got {max_loss}.")
    if not has_data and (precision == "int8" or max_loss is not None):
        option = "int8 export" if precision == "int8" else "max_loss"
        raise ZooError(f"{option} requires a dataset. Set data (--data on the command line).")


def _check_output_path(output_path: Path, weights_path: Path, file_format: str) -> None:
    def is_previous_export(path: Path) -> bool:
        return is_export_directory(path) if path.is_dir() else not path.samefile(weights_path) and is_export_file(path)

    require_replaceable(output_path, "an earlier export", is_previous_export, is_directory=file_format == "ncnn")


def _load_data(
    data: str | Path | None, overrides: Overrides, source: Classifier, precision: str
) -> tuple[Samples | None, list[Tensor]]:
    """Return the val samples and, for int8, the calibration batches."""
    if data is None:
        return None, []
    dataset = open_dataset(data, source, overrides)
    if precision != "int8":
        return select_evaluation_samples(dataset, source)[0], []
    train_samples, val_samples = select_disjoint_splits(dataset, source)
    return val_samples, load_calibration_batches(train_samples, source.preprocess)


def _write_export(
    source: Classifier, file_format: str, precision: str, path: Path, calibration_batches: Sequence[Tensor]
) -> None:
    if file_format == "safetensors":
        save_weights(path, source.model, source.metadata, precision == "float16", SAFETENSORS_EXPORT_METADATA)
        return
    is_int8 = precision == "int8"
    module = rewrite_for_export(source.model, source.preprocess, for_int8=is_int8)
    graph = ExportGraph(module, ExportMetadata.from_model_metadata(source.metadata))
    export_graph(graph, file_format, path, calibration_batches if is_int8 else ())


def _load_export(path: Path, file_format: str) -> Predictor:
    return load(path) if file_format == "safetensors" else ExportedClassifier(path, file_format)


def _measure_export(path: Path, file_format: str, precision: str, val_samples: Samples | None) -> ExportMeasurement:
    summary = evaluate_samples(_load_export(path, file_format), val_samples).summarize() if val_samples else None
    size_bytes = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    with use_thread_count(1):  # A runtime fixes its thread count when it loads the file.
        latency_ms = measure_latency_ms(_load_export(path, file_format))
    return ExportMeasurement(precision, size_bytes, latency_ms, summary)
