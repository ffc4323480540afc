"""Detecting and reporting non-finite weights and losses."""

from torch import nn

from zoo.errors import ZooError
from zoo.training.ema import get_floating_tensors


class DivergenceError(ZooError):
    def __init__(self, symptom: str) -> None:
        super().__init__(symptom)
        self._symptom = symptom

    def __str__(self) -> str:
        return (
            f"Training diverged: {self._symptom}. The saved checkpoint and weights, if any, are intact. "
            "Lower optim.lr or raise optim.warmup_epochs in a new run, or resume with precision=fp32."
        )


def has_finite_weights(model: nn.Module) -> bool:
    return bool(nn.utils.get_total_norm(get_floating_tensors(model), 1).isfinite())
