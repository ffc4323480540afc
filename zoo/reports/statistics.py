"""Per-class metrics, confusion counts and confidence intervals."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from zoo.evaluation import Evaluation

_Z_95 = 1.959964


@dataclass(frozen=True)
class ClassMetrics:
    """Precision is None for a class that is never predicted; recall and F1 are None for a class without images."""

    name: str
    image_count: int
    predicted_count: int
    correct_count: int

    @property
    def precision(self) -> float | None:
        return self.correct_count / self.predicted_count if self.predicted_count else None

    @property
    def recall(self) -> float | None:
        return self.correct_count / self.image_count if self.image_count else None

    @property
    def f1(self) -> float | None:
        return 2 * self.correct_count / (self.image_count + self.predicted_count) if self.image_count else None


def compute_wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike the normal approximation, it is valid for small `total` and near 1."""
    center = correct + _Z_95**2 / 2
    half_width = _Z_95 * math.sqrt(correct * (total - correct) / total + _Z_95**2 / 4)
    return max(0, (center - half_width) / (total + _Z_95**2)), min(1, (center + half_width) / (total + _Z_95**2))


def compute_class_metrics(evaluation: Evaluation) -> list[ClassMetrics]:
    """Covers the classes that are present or predicted, in the model's class order."""
    classes, labels = evaluation.samples.classes, evaluation.samples.labels
    columns = (labels, evaluation.predicted, labels[evaluation.correct])
    counts = (np.bincount(column, minlength=len(classes)).tolist() for column in columns)
    all_metrics = map(ClassMetrics, classes, *counts)
    return [metrics for metrics in all_metrics if metrics.image_count or metrics.predicted_count]


def count_confusions(evaluation: Evaluation) -> Counter[tuple[str, str]]:
    """Image counts by (true, predicted) class. Sparse, because a dense matrix is quadratic in the class count."""
    classes = evaluation.samples.classes
    pairs = zip(evaluation.samples.labels.tolist(), evaluation.predicted.tolist(), strict=True)
    return Counter((classes[label], classes[predicted]) for label, predicted in pairs)
