"""Optional dependencies, by the name of the extra that installs them."""

from importlib.util import find_spec

from zoo.errors import ZooError

_MODULES_BY_EXTRA = {
    "hub": ("huggingface_hub",),
    "timm": ("timm",),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "executorch": ("executorch",),
    "ncnn": ("ncnn", "pnnx", "onnx", "onnxscript"),
}


def require_extra(extra: str, feature: str) -> None:
    if not all(map(find_spec, modules := _MODULES_BY_EXTRA.get(extra, ()))):
        raise ZooError(f"{feature} requires the '{extra}' extra. Install it with: pip install {' '.join(modules)}")
