"""The exponential moving average of a model's weights."""

import copy

import torch
from torch import Tensor, nn


class ModelEma:
    """Averages parameters and BatchNorm statistics. With `decay` 0, the average is the model itself."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self._decay = decay
        self._averaged_model = copy.deepcopy(model).requires_grad_(False) if decay else model
        self._model_tensors = get_floating_tensors(model)
        self._averaged_tensors = get_floating_tensors(self._averaged_model)
        self._update_weight = self._model_tensors[0].new_zeros(())

    def set_step(self, step: int) -> None:
        """Set the decay of the next `update`, which a CUDA graph may replay."""
        if self._decay:
            # Without this warmup, a short run's average would consist mostly of the initial weights.
            self._update_weight.fill_(1 - min(self._decay, (1 + step) / (10 + step)))

    def update(self) -> None:
        if self._decay:
            differences = torch._foreach_sub(self._model_tensors, self._averaged_tensors)
            torch._foreach_mul_(differences, self._update_weight)
            torch._foreach_add_(self._averaged_tensors, differences)

    def copy_model(self) -> nn.Module:
        return copy.deepcopy(self._averaged_model)

    def state_dict(self) -> dict[str, Tensor]:
        return self._averaged_model.state_dict() if self._decay else {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if self._decay:
            self._averaged_model.load_state_dict(state)


def get_floating_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if torch.is_floating_point(tensor)]
