"""Compact image classifiers: ShuffleNet v1 and v2, ChannelNet v1 to v3, and MobileNet v1."""

import importlib
from typing import TYPE_CHECKING, Any

from zoo.errors import ZooError
from zoo.version import __version__

if TYPE_CHECKING:
    from zoo import blocks, kernels
    from zoo.evaluation import Evaluation, evaluate
    from zoo.export.api import export_model
    from zoo.inference.classifier import Classifier, load
    from zoo.inference.predictor import Prediction
    from zoo.models import create_model, list_models
    from zoo.training.api import TrainingResult, train
    from zoo.training.checkpoint import Score
    from zoo.training.signals import TrainingInterrupted

__all__ = [
    "Classifier",
    "Evaluation",
    "Prediction",
    "Score",
    "TrainingInterrupted",
    "TrainingResult",
    "ZooError",
    "__version__",
    "blocks",
    "create_model",
    "evaluate",
    "export_model",
    "kernels",
    "list_models",
    "load",
    "train",
]

# Imported on first use: torch takes seconds to load, and `zoo --help` does not need it.
_LAZY_SUBPACKAGES = ("blocks", "kernels")
_LAZY_ATTRIBUTE_MODULES = {
    "Classifier": "zoo.inference.classifier",
    "Evaluation": "zoo.evaluation",
    "Prediction": "zoo.inference.predictor",
    "Score": "zoo.training.checkpoint",
    "TrainingInterrupted": "zoo.training.signals",
    "TrainingResult": "zoo.training.api",
    "create_model": "zoo.models",
    "evaluate": "zoo.evaluation",
    "export_model": "zoo.export.api",
    "list_models": "zoo.models",
    "load": "zoo.inference.classifier",
    "train": "zoo.training.api",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_SUBPACKAGES:
        return importlib.import_module(f"zoo.{name}")
    if name in _LAZY_ATTRIBUTE_MODULES:
        return getattr(importlib.import_module(_LAZY_ATTRIBUTE_MODULES[name]), name)
    raise AttributeError(f"module 'zoo' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
