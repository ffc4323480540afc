"""Weight files: serialization, the registry of named checkpoints, downloads and conversion."""

from zoo.weights.references import find_weights, is_weights_reference, load_weights
from zoo.weights.serialization import ModelMetadata, save_weights

__all__ = ["ModelMetadata", "find_weights", "is_weights_reference", "load_weights", "save_weights"]
