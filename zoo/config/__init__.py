"""Typed settings, and the YAML files and overrides that they come from."""

from zoo.config.loader import list_shipped_configs, load_config, parse_dataset_options, parse_model_options
from zoo.config.parsing import Overrides
from zoo.config.schema import (
    AugmentConfig,
    Config,
    DataConfig,
    DatasetOptions,
    DistilConfig,
    ModelConfig,
    OptimConfig,
    TrainConfig,
)

__all__ = [
    "AugmentConfig",
    "Config",
    "DataConfig",
    "DatasetOptions",
    "DistilConfig",
    "ModelConfig",
    "OptimConfig",
    "Overrides",
    "TrainConfig",
    "list_shipped_configs",
    "load_config",
    "parse_dataset_options",
    "parse_model_options",
]
