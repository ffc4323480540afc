"""`zoo.load`, and the classifier that it returns for a weight file."""

from pathlib import Path

import torch
from torch import Tensor

from zoo.device import DeviceContext, use_exact_float32
from zoo.errors import ZooError
from zoo.inference.exported import ExportedClassifier, detect_export_format
from zoo.inference.predictor import Predictor
from zoo.kernels import enable_kernels
from zoo.models import Network
from zoo.preprocess import Normalizer
from zoo.weights import ModelMetadata, load_weights


class Classifier(Predictor):
    """A network with its classes and preprocessing. `model` is float32 and takes normalized (N, 3, H, W) batches."""

    def __init__(self, model: Network, metadata: ModelMetadata, device: str = "cpu") -> None:
        super().__init__(metadata.classes, metadata.preprocess, metadata)
        self.device_context = DeviceContext.choose(device, "fp32")
        self.model = enable_kernels(self.device_context.move_model(model)).eval()
        self.metadata = metadata
        self.normalize = Normalizer(self.preprocess, self.device_context)

    def predict_logits(self, images: Tensor) -> Tensor:
        with torch.inference_mode(), use_exact_float32():
            return self.model.eval()(self.normalize(images)).cpu()


def load(weights: str | Path, device: str = "cpu") -> Classifier | ExportedClassifier:
    """Load a weight file, run directory, checkpoint name, URL or exported file.

    `device` is cpu, cuda, cuda:N, mps or auto. An exported file runs on the CPU and has no `model` attribute.
    """
    path = Path(weights).expanduser()
    if not (file_format := detect_export_format(path)):
        return Classifier(*load_weights(weights), device)
    if device not in ("auto", "cpu"):
        raise ZooError(f"{path} is an export, which requires device 'cpu' or 'auto', got '{device}'.")
    return ExportedClassifier(path, file_format)
