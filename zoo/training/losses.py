"""The training loss."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from zoo.config import DistilConfig


class DistillationTarget(NamedTuple):
    teacher_logits: Tensor
    config: DistilConfig


def compute_loss(
    logits: Tensor, targets: Tensor, label_smoothing: float, distillation_target: DistillationTarget | None = None
) -> Tensor:
    """Return the mean cross-entropy, interpolated with the KL divergence from the teacher if there is one."""
    loss = F.cross_entropy(logits, targets, label_smoothing=label_smoothing)
    if distillation_target is None:
        return loss
    teacher_logits, config = distillation_target
    student, teacher = ((values / config.temperature).log_softmax(1) for values in (logits, teacher_logits))
    # The squared temperature makes the gradient's magnitude independent of the temperature.
    divergence = config.temperature**2 * F.kl_div(student, teacher, reduction="batchmean", log_target=True)
    return loss.lerp(divergence, config.weight)
