"""Faster equivalents of the blocks, which use the blocks' own parameters.

A module with hooks, or of a type without a kernel, runs its own `forward`.
"""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from zoo.kernels.backend import Backend
from zoo.kernels.eager import EAGER

__all__ = ["enable_kernels", "run_with_kernels", "supports_triton"]


def enable_kernels[Model: nn.Module](model: Model, fused: bool = False) -> Model:
    """Make `model`, a network or any module that contains blocks, use the kernels. It changes and returns `model`.

    `fused` selects the Triton kernels, which train under autocast on CUDA. Other inputs use the eager kernels.
    """
    plain_type: Any = _get_plain_type(model)
    if plain_type in EAGER.kernels and plain_type is not nn.Sequential:
        # A `forward` on the instance would stay bound to the original in shallow copies, which DataParallel makes.
        model.__class__ = _create_kernel_type(plain_type, fused)
    else:
        for child in model.children():
            enable_kernels(child, fused)
    return model


def run_with_kernels(module: nn.Module, x: Tensor, fused: bool = False) -> Tensor:
    """The result of `module.forward(x)`, without changing `module`."""
    if not isinstance(x, Tensor):  # FX passes a proxy, and must record the plain operators.
        return _get_plain_type(module).forward(module, x)
    # The tiles are sized for 16-bit activations.
    if fused and supports_triton(x.device) and (x.is_cpu or torch.is_autocast_enabled("cuda")):
        from zoo.kernels.triton.fused import FUSED  # Triton is slow to import, and only Linux has it.

        with torch.cuda.device_of(x):  # Triton launches on the current device.
            return _run_root(FUSED, module, x)
    return _run_root(EAGER, module, x)


def supports_triton(device: torch.device) -> bool:
    """On the CPU, only Triton's interpreter runs the kernels. The tests use it."""
    if device.type == "cuda":
        is_supported = torch.version.hip is None and torch.cuda.get_device_capability(device) >= (7, 5)
    else:
        is_supported = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    return is_supported and find_spec("triton") is not None


class _KernelMixin(nn.Module):
    plain_type: type[nn.Module]
    uses_fused_kernels: bool

    def forward(self, x: Tensor) -> Tensor:
        return run_with_kernels(self, x, self.uses_fused_kernels)

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        """pickle cannot import a class that was created at run time."""
        return _allocate_module, (self.plain_type, self.uses_fused_kernels), self.__getstate__()


@cache
def _create_kernel_type(plain_type: type, fused: bool) -> Any:
    return type(
        plain_type.__name__, (_KernelMixin, plain_type), {"plain_type": plain_type, "uses_fused_kernels": fused}
    )


def _allocate_module(plain_type: type, fused: bool) -> nn.Module:
    return object.__new__(_create_kernel_type(plain_type, fused))


def _get_plain_type(module: nn.Module) -> type[nn.Module]:
    return module.plain_type if isinstance(module, _KernelMixin) else type(module)


def _run_root[Value](backend: Backend[Value], module: nn.Module, x: Tensor) -> Tensor:
    """Unlike `dispatch`, this ignores the hooks of `module` itself, which its `__call__` runs."""
    kernel = backend.kernels.get(_get_plain_type(module))
    y = None if kernel is None else kernel(module, backend.from_tensor(x))
    return _get_plain_type(module).forward(module, x) if y is None else backend.to_tensor(y)
