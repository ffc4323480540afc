"""Default learning rates, their scaling with the batch size, and setting them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch.optim import Optimizer

from zoo.config import OptimConfig

_DEFAULT_BASE_BATCH_SIZE = 64
_DEFAULT_LEARNING_RATES = {"sgd": 0.05, "adamw": 0.003, "muon": 0.02}
_DEFAULT_WEIGHT_DECAYS = {"sgd": 4e-5, "adamw": 0.05, "muon": 0.1}


@dataclass(frozen=True)
class ScaledLearningRate:
    """`base_rate` scaled from `base_batch_size` to `batch_size`: linearly for SGD, else by the square root."""

    base_rate: float
    base_batch_size: int
    batch_size: int
    is_linear: bool

    @classmethod
    def from_config(cls, config: OptimConfig, batch_size: int) -> Self:
        config = apply_optimizer_defaults(config)
        assert config.lr is not None
        return cls(config.lr, config.lr_batch_size or batch_size, batch_size, config.name == "sgd")

    @property
    def peak(self) -> float:
        return self.base_rate * (self.batch_size / self.base_batch_size) ** (1 if self.is_linear else 0.5)

    def __str__(self) -> str:
        if self.batch_size == self.base_batch_size:
            return f"{self.peak:.4g}"
        ratio = f"{self.batch_size} / {self.base_batch_size}"
        return f"{self.peak:.4g} = {self.base_rate:g} × {ratio if self.is_linear else f'sqrt({ratio})'}"


def apply_optimizer_defaults(config: OptimConfig) -> OptimConfig:
    """Return `config` with the optimizer's default learning rate and weight decay in place of nulls."""
    defaults: dict[str, float] = {}
    if config.lr is None:
        defaults |= {"lr": _DEFAULT_LEARNING_RATES[config.name], "lr_batch_size": _DEFAULT_BASE_BATCH_SIZE}
    if config.weight_decay is None:
        defaults["weight_decay"] = _DEFAULT_WEIGHT_DECAYS[config.name]
    return config.model_copy(update=defaults)


def set_learning_rate(optimizer: Optimizer, learning_rate: float, device: torch.device) -> None:
    """On CUDA the value is written into a persistent tensor, which a captured step reads."""
    for group in optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(learning_rate)
        else:
            group["lr"] = torch.tensor(learning_rate, device=device) if device.type == "cuda" else learning_rate
