"""Reads `torch.save` files without executing code from them."""

import io
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch.serialization import MAGIC_NUMBER

from zoo.errors import ZooError

# Training scripts store their options and logs beside the weights. These become placeholders, and are never imported.
_IGNORED_GLOBALS = (
    *("argparse.Namespace", "builtins.getattr", "pathlib.PosixPath", "pathlib.WindowsPath"),
    *("mmengine.logging.history_buffer.HistoryBuffer", "numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
)
_ALLOWED_BY_TORCH = ("_codecs.encode", "builtins.set", "collections.Counter", "torch.Size", "torch.device")
_TENSOR_GLOBALS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_PARAMETER_GLOBALS = (
    "torch.nn.parameter.Parameter",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
)
_STORAGE_DTYPES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Placeholder:
    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, _state: object) -> None:
        pass


def read_pickle(content: bytes, source: object, hint: str) -> Any:
    """Load tensors in built-in containers. Error messages name `source` and end with `hint`."""
    try:
        if not content.startswith(b"PK"):
            return _read_legacy_format(io.BytesIO(content))
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise zipfile.BadZipFile  # torch writes checksums, but does not verify them.
        allow_placeholders = torch.serialization.safe_globals([(_Placeholder, name) for name in _IGNORED_GLOBALS])
        with allow_placeholders, warnings.catch_warnings(action="ignore"):
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # Bytes that are not a pickle can fail in any way.
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            raise ZooError(f"{source} contains Python objects ({match[1]}), which could run code. {hint}") from None
        raise ZooError(f"{source} is truncated, corrupt or not a PyTorch file. {hint}") from None


class _TensorView(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _read_legacy_format(file: io.BytesIO) -> Any:
    """The format before PyTorch 1.6, which most published ShuffleNets have and torch no longer reads safely.

    It is five pickles, and then each storage's length and bytes.
    """
    dtypes: dict[str, torch.dtype] = {}
    if not file.getvalue().startswith(pickle.PROTO) or _RestrictedUnpickler(file, dtypes).load() != MAGIC_NUMBER:
        raise pickle.UnpicklingError
    _version, _system, stored, keys = (_RestrictedUnpickler(file, dtypes).load() for _ in range(4))
    storages = {key: _read_storage(file, dtypes[key]) for key in keys}

    def materialize_tensors(value: Any, depth: int) -> Any:
        if isinstance(value, _TensorView):
            return storages[value.storage].as_strided(value.shape, value.strides, value.offset)
        if isinstance(value, dict) and depth:
            return {name: materialize_tensors(item, depth - 1) for name, item in value.items()}
        return value

    return materialize_tensors(stored, depth=2)  # A state dict is at the top, or under one key.


def _read_storage(file: io.BytesIO, dtype: torch.dtype) -> torch.Tensor:
    length = int.from_bytes(file.read(8), "little")
    data = bytearray(file.read(length * dtype.itemsize))
    return torch.frombuffer(data, dtype=dtype, count=length) if length else torch.empty(0, dtype=dtype)


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only containers and tensor views, and records each storage's type in `dtypes`."""

    def __init__(self, file: io.BytesIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module.replace('__builtin__', 'builtins')}.{name}"
        allowed_globals = {
            **dict.fromkeys((*_IGNORED_GLOBALS, *_ALLOWED_BY_TORCH, *map(str, _STORAGE_DTYPES.values())), _Placeholder),
            **_STORAGE_DTYPES,
            "collections.OrderedDict": OrderedDict,
            **dict.fromkeys(_TENSOR_GLOBALS, lambda *fields: _TensorView(*fields[:4])),
            **dict.fromkeys(_PARAMETER_GLOBALS, lambda view, *_: view),
        }
        if full_name not in allowed_globals:
            raise pickle.UnpicklingError(f"GLOBAL {full_name}")
        return allowed_globals[full_name]

    def persistent_load(self, reference: Any) -> str:
        kind, dtype, key, _device, _length, view_metadata = reference
        if kind != "storage" or view_metadata:
            raise pickle.UnpicklingError
        self._dtypes[key] = dtype
        return key
