"""One loader per runtime. Each returns a function from pixels to logits."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.inference.pt2 import Pt2Program

METADATA_KEY = "zoo"

type Forward = Callable[[Tensor], Tensor]


class NcnnFiles(NamedTuple):
    graph: str = "model.ncnn.param"
    weights: str = "model.ncnn.bin"
    metadata: str = "model.json"


NCNN_FILES = NcnnFiles()


def _load_onnx(path: Path, thread_count: int) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Spinning would starve image decoding.
    session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    input_name = session.get_inputs()[0].name

    def forward(pixels: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {input_name: pixels.numpy()})[0])

    return forward


def _load_pt2(path: Path, _thread_count: int) -> Forward:
    return Pt2Program(path)


def load_executorch_program(source: Path | bytes) -> Any:
    with suppress_native_stderr():  # CPU detection logs every file that it probes.
        from executorch.runtime import Runtime

        return Runtime.get().load_program(source)


def _load_executorch(path: Path, thread_count: int) -> Forward:
    with suppress_native_stderr():
        from executorch.extension.pybindings import portable_lib

        # ExecuTorch has no public setting for its thread count.
        if portable_lib._threadpool_get_thread_count() != thread_count:
            portable_lib._unsafe_reset_threadpool(thread_count)
    program = load_executorch_program(path.read_bytes())

    def forward(pixels: Tensor) -> Tensor:
        return torch.cat([program.load_method("forward").execute([image])[0].clone() for image in pixels.split(1)])

    return forward


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, because native code bypasses `sys.stderr`."""
    with os.fdopen(os.dup(2), "wb") as original_stderr, Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original_stderr.fileno(), 2)


def _load_ncnn(path: Path, thread_count: int) -> Forward:
    import ncnn

    directory, net = path if path.is_dir() else path.parent, ncnn.Net()
    net.opt.num_threads = thread_count
    # By default, ncnn rounds to 16 bits wherever the processor supports it.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(directory / NCNN_FILES.graph)) or net.load_model(str(directory / NCNN_FILES.weights)):
        raise ValueError("ncnn cannot load it")

    def forward_image(image: Tensor) -> Tensor:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image.numpy()).clone())
            return torch.from_numpy(np.array(extractor.extract("out0")[1])).flatten()

    return lambda pixels: torch.stack([forward_image(image) for image in pixels])


BACKENDS: dict[str, Callable[[Path, int], Forward]] = {
    "onnx": _load_onnx,
    "pt2": _load_pt2,
    "executorch": _load_executorch,
    "ncnn": _load_ncnn,
}
