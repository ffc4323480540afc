"""Static int8 quantization: the calibration data, and ONNX Runtime's quantizer."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from zoo.data.dataset import Dataset
from zoo.data.eval_loader import iterate_eval_batches
from zoo.data.evaluation_split import select_evaluation_samples
from zoo.data.history import TrainingHistory
from zoo.data.samples import Samples
from zoo.data.training_split import create_training_split
from zoo.errors import ZooError
from zoo.preprocess import Preprocess

_CALIBRATION_IMAGE_COUNT = 256
_CALIBRATION_BATCH_SIZE = 8


def select_disjoint_splits(dataset: Dataset, history: TrainingHistory) -> tuple[Samples, Samples]:
    """Return train and val samples with no image in common, since calibrating on val would inflate the int8 score."""
    train = dataset.load_split(dataset.train_split_name)
    has_only_train = dataset.split_names == ["train"] and not history.held_out
    val = train if has_only_train else select_evaluation_samples(dataset, history)[0]
    if train.store is not val.store:
        return train, val
    train_only_indices = np.flatnonzero(~np.isin(train.rows, val.rows))
    if len(train_only_indices):
        return train.take(train_only_indices), val
    halves = create_training_split(dataset, val_fraction=0.5, parents=[history])
    return halves.train, halves.val


def load_calibration_batches(train: Samples, preprocess: Preprocess) -> list[Tensor]:
    """Sample 256 images round-robin over the classes, or one per class if there are more classes."""
    shuffled = np.random.default_rng(0).permutation(len(train))
    sorted_by_class = shuffled[np.argsort(train.labels[shuffled], kind="stable")]
    class_counts = train.count_per_class()
    index_in_class = np.arange(len(train)) - np.repeat(np.cumsum(class_counts) - class_counts, class_counts)
    round_robin = sorted_by_class[np.argsort(index_in_class, kind="stable")]
    selected = train.take(round_robin[: max(_CALIBRATION_IMAGE_COUNT, len(train.classes))])
    batches = iterate_eval_batches(selected.load_image, len(selected), preprocess, _CALIBRATION_BATCH_SIZE)
    if not (images := [batch.images for batch in batches if batch.indices]):
        raise ZooError("None of the calibration images can be decoded. Run `zoo data check` for the reasons.")
    return images


def quantize_onnx(model: Any, calibration_batches: Sequence[Tensor]) -> Any:
    """Quantize an `onnx.ModelProto` to per-channel int8 weights and uint8 activations."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = ({"pixels": batch.float().contiguous().numpy()} for batch in calibration_batches)

    class CalibrationReader:
        def get_next(self) -> object:
            return next(inputs, None)

    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "int8.onnx")
        quantize_static(
            model,
            path,
            CalibrationReader(),
            activation_type=QuantType.QUInt8,
            # Quantizing the input's Pad node would quantize the input twice.
            nodes_to_exclude=[node.name for node in model.graph.node if node.op_type == "Pad"],
            per_channel=True,
            # Without VNNI, x86 sums pairs of products in 16 bits, which only 7-bit weights cannot overflow.
            reduce_range=True,
        )
        return onnx.load(path)
