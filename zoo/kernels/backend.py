"""The dispatch function, which runs a module through its kernel or else through its own `forward`."""

from collections.abc import Callable
from typing import Any, TypeGuard

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

_HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Backend[Value]:
    """Kernels by module type. They exchange activations as `Value`, which need not be a tensor.

    A kernel takes a module and its input. It returns None, before any side effect, for a case that it does not cover.
    """

    def __init__(
        self,
        from_tensor: Callable[[Tensor], Value],
        to_tensor: Callable[[Value], Tensor],
        fallback: Callable[[nn.Module, Tensor], Tensor],
    ) -> None:
        self.from_tensor, self.to_tensor, self._fallback = from_tensor, to_tensor, fallback
        self.kernels: dict[type[nn.Module], Callable[[Any, Value], Value | None]] = {}

    def register[Kernel: Callable[..., Any]](self, *module_types: type[nn.Module]) -> Callable[[Kernel], Kernel]:
        """Types match exactly, because a subclass may compute another function."""

        def add_kernel(kernel: Kernel) -> Kernel:
            self.kernels.update(dict.fromkeys(module_types, kernel))
            return kernel

        return add_kernel

    def dispatch(self, module: nn.Module, x: Value) -> Value:
        kernel = self.kernels.get(type(module))
        if kernel is not None and can_bypass(module) and (y := kernel(module, x)) is not None:
            return y
        return self.from_tensor(self._fallback(module, self.to_tensor(x)))


def can_bypass(module: nn.Module) -> bool:
    """Whether calling `module` would run nothing but its class's `forward`. torch has no public test for hooks."""
    for name in _HOOK_ATTRIBUTES:
        if getattr(module, name) or getattr(torch_module, f"_global{name}"):
            return False
    return "forward" not in module.__dict__


def is_unmodified[Module: nn.Module](module: nn.Module | None, *module_types: type[Module]) -> TypeGuard[Module]:
    """Whether a kernel may use the parameters of a child `module` without calling it."""
    return module is not None and type(module) in module_types and can_bypass(module)


def has_3x3_geometry(layer: nn.Conv2d) -> bool:
    """Users change these attributes in place, for example to dilate a backbone."""
    geometry = layer.kernel_size, layer.padding, layer.dilation, layer.padding_mode
    return geometry == ((3, 3), (1, 1), (1, 1), "zeros") and layer.stride in ((1, 1), (2, 2)) and layer.bias is None


def has_stem_pool_geometry(pool: nn.MaxPool2d) -> bool:
    return (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode) == (3, 2, 1, 1, False)
