"""Muon (Jordan et al., 2024): momentum, with each weight's update made close to orthogonal.

torch.optim.Muon takes only 2-D parameters, handles them one by one, and always computes in bf16,
which is very slow on a CPU without bf16 instructions.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATION_COUNT = 5


class Muon(torch.optim.Optimizer):
    # Private GradScaler protocol: it then sets `grad_scale` and `found_inf`, and does not synchronize to read them.
    _step_supports_amp_scaling = True

    def __init__(
        self, params: Iterable[Tensor], lr: float, momentum: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group["lr"], group["momentum"], group["weight_decay"])

    def _update_weights(self, weights: list[Tensor], lr: Tensor | float, momentum: float, weight_decay: float) -> None:
        """Weights of one shape share one batched iteration, and one momentum buffer."""
        grads = torch.stack([weight.grad.flatten(1) for weight in weights if weight.grad is not None])
        state = self.state[weights[0]]
        if not state:
            state["momentum"] = torch.zeros_like(grads)
        finite_gradient_mask: Tensor | float = 1.0
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            finite_gradient_mask = (found_inf == 0).to(grads.dtype)
            grads = grads.nan_to_num_(0, 0, 0).div_(getattr(self, "grad_scale", 1))
        state["momentum"].lerp_(grads, (1 - momentum) * finite_gradient_mask)
        updates = orthogonalize(grads.lerp_(state["momentum"], momentum), self._dtype).to(grads.dtype)
        _, rows, columns = updates.shape
        updates *= lr * max(1, rows / columns) ** 0.5 * finite_gradient_mask
        torch._foreach_mul_(weights, 1 - lr * weight_decay * finite_gradient_mask)
        torch._foreach_sub_(weights, updates.reshape(-1, *weights[0].shape).unbind())


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Move the singular values of each matrix in a batch towards 1, by Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)).to(dtype)
    x = x.mT if is_tall else x
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_ITERATION_COUNT):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
