"""Running part of a training step as a CUDA graph.

These networks' kernels are so short that a GPU spends most of an eager step waiting for the host to launch them.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# The first call compiles kernels and allocates the optimizer's state, neither of which may happen during capture.
WARMUP_CALL_COUNT = 2


class CudaGraphRunner:
    """Captures a function whenever its signature changes, and replays the graph on later calls.

    The signature is the shapes of the tensor arguments and the values of the others. Every call executes the function
    exactly once. Any other value that varies between calls must be a device tensor at a fixed address. The result is
    valid until the next call. Unless `enabled` and on CUDA, the runner only calls the function.
    """

    _graph: torch.cuda.CUDAGraph | None = None

    def __init__(self, device: torch.device, enabled: bool = True) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if enabled and device.type == "cuda" else None
        self._discard_graph([])

    def __call__[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._stream is None:
            return function(*arguments)
        signature = [argument.shape if isinstance(argument, Tensor) else argument for argument in arguments]
        if signature != self._signature:
            self._discard_graph(signature)
        self._call_count += 1
        with torch.cuda.device(self._device):
            if self._call_count <= WARMUP_CALL_COUNT:
                return _run_on_stream(self._stream, function, arguments)
            if self._graph is None:
                self._graph = self._capture_graph(function, arguments)
            for static_argument, argument in zip(self._static_arguments, arguments, strict=True):
                if isinstance(argument, Tensor):
                    static_argument.copy_(argument)
            self._graph.replay()
            return self._static_result

    def _discard_graph(self, signature: list[object]) -> None:
        self._signature, self._call_count = signature, 0
        self._static_arguments: list[Any] = []
        self._static_result: Any = None
        if self._graph is not None:
            self._graph = None
            torch.cuda.empty_cache()  # The graph's private pool is not available to the warm-up until it is released.

    def _capture_graph(self, function: Callable[..., object], arguments: tuple[object, ...]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self._static_arguments = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
        # The loader's and NCCL's threads call CUDA during the capture, which the default mode forbids.
        with (
            _pause_garbage_collection(),
            torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
        ):
            self._static_result = function(*self._static_arguments)
        return graph


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Destroying another graph, such as a finished run's, would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run_on_stream[Result](
    stream: torch.cuda.Stream, function: Callable[..., Result], arguments: tuple[object, ...]
) -> Result:
    """The warm-up runs on the capture stream, so that cuBLAS and cuDNN allocate their workspaces for it."""
    stream.wait_stream(current_stream := torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = function(*arguments)
    current_stream.wait_stream(stream)
    return result
