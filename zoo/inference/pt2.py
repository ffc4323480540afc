"""Runs a pt2 archive without executing code from it.

`torch.export.load` unpickles weights, evaluates shape expressions and guards as Python, and loads bundled native
libraries. This module reads only the JSON graph and the raw tensors, and calls a fixed set of tensor operators.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zoo.limits import MAX_METADATA_BYTES, MAX_MODEL_BYTES

_OPERATOR_NAMES = """
    adaptive_avg_pool2d add add_ avg_pool2d batch_norm cat chunk clone constant_pad_nd contiguous conv2d conv3d div
    dropout flatten hardtanh hardtanh_ index_select linear max_pool2d mean mul pad permute relu relu_ relu6 reshape
    select sigmoid slice softmax split split_with_sizes squeeze sub sym_size transpose unflatten unsqueeze view
"""
_OPERATORS = {
    f"torch.ops.aten.{name}.{overload}": getattr(getattr(torch.ops.aten, name), overload)
    for name in _OPERATOR_NAMES.split()
    for overload in getattr(torch.ops.aten, name).overloads()
}
# The values of ScalarType, and the kind of a positional argument, in torch's export schema.
_DTYPES = {5: torch.int64, 7: torch.float32}
_POSITIONAL = 1
_LITERAL_TAGS = ("as_int", "as_ints", "as_float", "as_floats", "as_bool", "as_string")


class Pt2Archive(zipfile.ZipFile):
    def read_member(self, name: str, max_bytes: int = MAX_METADATA_BYTES) -> bytes:
        """`name` is relative to the archive's one top-level directory."""
        member = self.getinfo(f"{self.filelist[0].filename.partition('/')[0]}/{name}")
        if member.file_size > max_bytes or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} exceeds {max_bytes:,} bytes or has an unsupported compression method")
        with self.open(member) as file:
            return file.read(member.file_size)


class Pt2Program:
    """A function from one tensor to one tensor."""

    def __init__(self, path: Path) -> None:
        with Pt2Archive(path) as archive:
            if sum(member.file_size for member in archive.filelist) > MAX_MODEL_BYTES:
                raise ValueError(f"its content exceeds the limit of {MAX_MODEL_BYTES:,} bytes")
            module = json.loads(archive.read_member("models/model.json"))["graph_module"]
            tensors = _read_tensors(archive, "weights") | _read_tensors(archive, "constants")
        self._nodes = module["graph"]["nodes"]
        if unsupported := {node["target"] for node in self._nodes} - _OPERATORS.keys():
            raise ValueError(f"the operator {min(unsupported)} is not allowed")
        (self._output,) = module["graph"]["outputs"]
        self._constants: dict[str, Tensor] = {}
        for input_spec in module["signature"]["input_specs"]:
            ((kind, fields),) = input_spec.items()
            if kind == "user_input":
                self._input_name = fields["arg"]["as_tensor"]["name"]
            else:
                self._constants[fields["arg"]["name"]] = tensors[fields[f"{kind}_name"]]
        self._last_uses = _find_last_uses(self._nodes, self._output)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        values: dict[str, Any] = self._constants | {self._input_name: pixels}
        for node, expired_names in zip(self._nodes, self._last_uses, strict=True):
            positional, keywords = [], {}
            for argument in node["inputs"]:
                value = _resolve_argument(argument["arg"], values)
                if argument.get("kind") == _POSITIONAL:
                    positional.append(value)
                else:
                    keywords[argument["name"]] = value
            result = _OPERATORS[node["target"]](*positional, **keywords)
            results = result if isinstance(result, list | tuple) else [result]
            values.update(zip(_list_names(node["outputs"]), results, strict=True))
            for name in expired_names:
                del values[name]
        return _resolve_argument(self._output, values)


def _read_tensors(archive: Pt2Archive, kind: str) -> dict[str, Tensor]:
    entries = json.loads(archive.read_member(f"data/{kind}/model_{kind}_config.json"))["config"]
    storages: dict[str, Tensor] = {}
    tensors = {}
    for name, entry in entries.items():
        if entry["use_pickle"]:
            raise ValueError(f"'{name}' is a pickle, which could execute code")
        if (file_name := entry["path_name"]) not in storages:
            content = bytearray(archive.read_member(f"data/{kind}/{file_name}", MAX_MODEL_BYTES))
            storages[file_name] = torch.frombuffer(content, dtype=torch.uint8)
        layout = entry["tensor_meta"]
        sizes, strides = ([item["as_int"] for item in layout[key]] for key in ("sizes", "strides"))
        storage = storages[file_name].view(_DTYPES[layout["dtype"]])
        tensors[name] = storage.as_strided(sizes, strides, layout["storage_offset"]["as_int"])
    return tensors


def _resolve_argument(argument: dict[str, Any], values: dict[str, Any]) -> Any:
    ((tag, content),) = argument.items()
    match tag:
        case "as_none":
            return None
        case "as_name":
            return values[content]
        case "as_tensor":
            return values[content["name"]]
        case "as_tensors":
            return [values[item["name"]] for item in content]
        case "as_sym_int":
            return _resolve_argument(content, values)
        case "as_sym_ints":
            return [_resolve_argument(item, values) for item in content]
        case _ if tag in _LITERAL_TAGS:
            return content
    raise ValueError(f"the argument type {tag} is not allowed")


def _list_names(arguments: Any) -> list[str]:
    """The names of the graph values that serialized `arguments` refer to."""
    if isinstance(arguments, dict):
        name = arguments.get("name", arguments.get("as_name"))
        return _list_names(list(arguments.values())) if name is None else [name]
    return [name for item in arguments for name in _list_names(item)] if isinstance(arguments, list) else []


def _find_last_uses(nodes: list[dict[str, Any]], output: dict[str, Any]) -> list[set[str]]:
    """For each node, the values that no later node reads, so that their memory can be freed."""
    live_names, last_uses = set(_list_names(output)), []
    for node in reversed(nodes):
        names = set(_list_names([argument["arg"] for argument in node["inputs"]]))
        last_uses.append(names - live_names)
        live_names |= names
    return last_uses[::-1]
