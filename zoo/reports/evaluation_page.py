"""Writes an evaluation report: a self-contained HTML file and the predictions as CSV."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jinja2
import numpy as np

from zoo.evaluation import Evaluation
from zoo.filesystem import require_replaceable, write_file_atomically
from zoo.reports.images import encode_thumbnail_uri
from zoo.reports.spreadsheet import check_csv_path, write_csv
from zoo.reports.statistics import compute_class_metrics, compute_wilson_interval, count_confusions

MAX_MATRIX_CLASSES = 20
_PAGE_FILE, _CSV_FILE = "index.html", "predictions.csv"
_PAGE_PREFIX = b'<!doctype html> <html lang="en"> <head> <meta charset="utf-8"> <meta name="generator" content="zoo">'
_MAX_CONFUSED_PAIRS = 20
_MAX_MISCLASSIFICATIONS = 36
_THUMBNAIL_SIZE = 192
_CSV_HEADER = ("path", "label", "predicted", "probability", "correct")


class Misclassification(NamedTuple):
    location: str
    name: str
    label: str
    predicted: str
    confidence: float
    thumbnail: str


def check_report_directory(output_directory: Path) -> None:
    require_replaceable(output_directory / _PAGE_FILE, "a zoo report", _is_report_page)
    check_csv_path(output_directory / _CSV_FILE, _CSV_HEADER)


def _is_report_page(path: Path) -> bool:
    with path.open("rb") as file:  # The line endings depend on the platform that wrote it.
        return b" ".join(file.read(2 * len(_PAGE_PREFIX)).split()).startswith(_PAGE_PREFIX)


def write_report(output_directory: Path, evaluation: Evaluation, weights: str, data: str) -> Path:
    check_report_directory(output_directory)
    page_path = output_directory / _PAGE_FILE
    write_csv(output_directory / _CSV_FILE, _CSV_HEADER, _iterate_prediction_rows(evaluation))
    with write_file_atomically(page_path) as temporary_path:
        temporary_path.write_text(_render_page(evaluation, weights, data), encoding="utf-8", errors="backslashreplace")
    return page_path


def _iterate_prediction_rows(evaluation: Evaluation) -> Iterator[tuple[str, str, str, float, int]]:
    samples = evaluation.samples
    for index, (label, predicted) in enumerate(zip(samples.labels, evaluation.predicted, strict=True)):
        probability = round(float(evaluation.confidence[index]), 6)
        names = samples.classes[label], samples.classes[predicted]
        yield samples.get_location(index), *names, probability, int(label == predicted)


def _render_page(evaluation: Evaluation, weights: str, data: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda fraction: "–" if fraction is None else f"{fraction:.1%}"
    environment.filters["count"] = "{:,}".format
    class_metrics, confusions = compute_class_metrics(evaluation), count_confusions(evaluation)
    correct_count = int(evaluation.correct.sum())
    present_metrics = [metrics for metrics in class_metrics if metrics.image_count]
    confused_pairs = [(*pair, count) for pair, count in confusions.most_common() if pair[0] != pair[1]]
    return environment.get_template("evaluation_page.html").render(
        weights=weights,
        data=data,
        evaluation=evaluation,
        excluded=evaluation.unreadable | {item.location: item.reason for item in evaluation.samples.skipped},
        image_count=len(evaluation.samples),
        correct_count=correct_count,
        interval=compute_wilson_interval(correct_count, len(evaluation.samples)),
        mean_recall=fmean(metrics.recall or 0 for metrics in present_metrics),
        macro_f1=fmean(metrics.f1 or 0 for metrics in present_metrics),
        class_metrics=class_metrics,
        metrics_by_f1=sorted(present_metrics, key=lambda metrics: metrics.f1 or 0),
        image_counts={metrics.name: metrics.image_count for metrics in present_metrics},
        show_matrix=len(class_metrics) <= MAX_MATRIX_CLASSES,
        confusions=confusions,
        confused_pairs=confused_pairs[:_MAX_CONFUSED_PAIRS],
        misclassifications=list(_iterate_top_misclassifications(evaluation)),
    )


def _iterate_top_misclassifications(evaluation: Evaluation) -> Iterator[Misclassification]:
    samples, incorrect_indices = evaluation.samples, np.flatnonzero(~evaluation.correct)
    order = np.argsort(-evaluation.confidence[incorrect_indices], kind="stable")
    for index in incorrect_indices[order[:_MAX_MISCLASSIFICATIONS]]:
        yield Misclassification(
            samples.get_location(index),
            samples.get_name(index),
            samples.classes[samples.labels[index]],
            samples.classes[evaluation.predicted[index]],
            float(evaluation.confidence[index]),
            encode_thumbnail_uri(samples.load_image(index), _THUMBNAIL_SIZE),
        )
