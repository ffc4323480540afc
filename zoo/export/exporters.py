"""One exporter per runtime. Given calibration batches, an exporter quantizes with the runtime's own tools."""

import io
import logging
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from zoo.errors import ZooError
from zoo.export.quantization import quantize_onnx
from zoo.inference.backends import METADATA_KEY, NCNN_FILES
from zoo.inference.exported import ExportMetadata


@dataclass(frozen=True)
class ExportGraph:
    module: nn.Module
    metadata: ExportMetadata

    def create_example_inputs(self, batch_size: int) -> tuple[Tensor]:
        return (torch.zeros(batch_size, 3, self.metadata.image_size, self.metadata.image_size),)

    def trace_single_image(self) -> torch.export.ExportedProgram:
        return torch.export.export(self.module, self.create_example_inputs(1))

    def trace_dynamic_batch(self) -> torch.export.ExportedProgram:
        return torch.export.export(
            self.module, self.create_example_inputs(2), dynamic_shapes=({0: torch.export.Dim("batch")},)
        )


def export_graph(graph: ExportGraph, file_format: str, path: Path, calibration_batches: Sequence[Tensor] = ()) -> None:
    with _suppress_converter_output():
        EXPORTERS[file_format](graph, path, calibration_batches)


def _export_onnx(graph: ExportGraph, path: Path, calibration_batches: Sequence[Tensor]) -> None:
    import onnx

    model = _convert_to_onnx(graph.trace_dynamic_batch(), dynamic_shapes=({0: "batch"},))
    if calibration_batches:
        model = quantize_onnx(model, calibration_batches)
    onnx.helper.set_model_props(model, {METADATA_KEY: graph.metadata.model_dump_json()})
    path.write_bytes(model.SerializeToString())


def _convert_to_onnx(program: torch.export.ExportedProgram, **options: Any) -> Any:
    import onnx

    options |= {"input_names": ["pixels"], "output_names": ["logits"]}
    onnx_program = torch.onnx.export(program, opset_version=18, verbose=False, **options)
    assert onnx_program is not None
    model: Any = onnx_program.model_proto
    # The exporter's metadata contains stack traces, and therefore local paths.
    for proto in (model, model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        del proto.metadata_props[:]
    for node in model.graph.node:
        # The head's pooling: ONNX Runtime vectorizes and quantizes only GlobalAveragePool.
        if node.op_type == "ReduceMean" and onnx.helper.get_node_attr_value(node, "keepdims"):
            node.op_type = "GlobalAveragePool"
            del node.input[1:], node.attribute[:]
    used_names = {name for node in model.graph.node for name in node.input}
    for initializer in [tensor for tensor in model.graph.initializer if tensor.name not in used_names]:
        model.graph.initializer.remove(initializer)
    model.ir_version = 8  # The oldest version that supports opset 18, so that older runtimes load the file.
    return model


def _export_pt2(graph: ExportGraph, path: Path, _calibration_batches: Sequence[Tensor]) -> None:
    program = graph.trace_dynamic_batch()
    program.example_inputs = None  # They can be larger than a small network.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It contains local paths.
    torch.export.save(program, content := io.BytesIO(), extra_files={METADATA_KEY: graph.metadata.model_dump_json()})
    path.write_bytes(content.getvalue())


def _export_executorch(graph: ExportGraph, path: Path, calibration_batches: Sequence[Tensor]) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    from zoo.export.xnnpack_quantizer import quantize_for_xnnpack

    program = graph.trace_single_image()
    if calibration_batches:
        program = torch.export.export(
            quantize_for_xnnpack(program.module(), calibration_batches), graph.create_example_inputs(1)
        )
    constants = {METADATA_KEY: graph.metadata.model_dump_json()}
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()], constant_methods=constants)
    path.write_bytes(lowered.to_executorch().buffer)


def _export_ncnn(graph: ExportGraph, directory: Path, _calibration_batches: Sequence[Tensor]) -> None:
    import pnnx

    model = _convert_to_onnx(graph.trace_single_image())
    with tempfile.TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "model.onnx").write_bytes(model.SerializeToString())
        command = pnnx.EXEC_PATH, "model.onnx", "fp16=0"
        process = subprocess.run(command, cwd=temporary_directory, capture_output=True, text=True, errors="replace")
        if process.returncode:
            raise ZooError(f"pnnx could not convert the network: {process.stderr.strip()[-300:]}")
        for name in (NCNN_FILES.graph, NCNN_FILES.weights):
            (directory / name).write_bytes(Path(temporary_directory, name).read_bytes())
    (directory / NCNN_FILES.metadata).write_text(graph.metadata.model_dump_json(indent=2), encoding="utf-8")


@contextmanager
def _suppress_converter_output() -> Iterator[None]:
    """The converters print pages of diagnostics and call `logging.basicConfig`, which must not affect the caller."""
    root_logger = logging.getLogger()
    handlers, level, disabled_level = root_logger.handlers[:], root_logger.level, root_logger.manager.disable
    logging.disable(max(disabled_level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        root_logger.handlers[:] = handlers
        root_logger.setLevel(level)
        logging.disable(disabled_level)


EXPORTERS: dict[str, Callable[[ExportGraph, Path, Sequence[Tensor]], None]] = {
    "onnx": _export_onnx,
    "pt2": _export_pt2,
    "executorch": _export_executorch,
    "ncnn": _export_ncnn,
}
