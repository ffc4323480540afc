"""Compiles the kernels for GPUs that need not be present, and checks their shared memory."""

import pytest
import torch

import zoo
from zoo.kernels import supports_triton

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(supports_triton(torch.device("cpu")), reason="the interpreter does not compile")

# The most shared memory that a program may use, by compute capability.
SHARED_MEMORY_BYTES = {75: 64 * 1024, 86: 99 * 1024, 90: 227 * 1024}


class OfflineDriver:
    def __init__(self, capability):
        self._capability = capability

    def get_current_target(self):
        return triton.backends.compiler.GPUTarget("cuda", self._capability, 32)

    def get_current_device(self):
        return f"sm_{self._capability}"  # Triton caches the target by device.

    def get_current_stream(self, _device):
        return 0


def record_launches(monkeypatch, dtype):
    """Return one launch for each kernel and tile shape in a step of every network, without running any."""
    from zoo.kernels.triton.crop import resize_crops
    from zoo.kernels.triton.fused import FUSED

    launches = {}

    def record_launch(kernel, *arguments, grid, warmup, **options):
        named = dict(zip(kernel.arg_names, arguments, strict=False))
        key = kernel, str(options), named.get("STRIDE"), named.get("STEM_STRIDE")
        # Of the launches with one tile shape, the one with the most inputs needs the most memory.
        input_count = sum(argument is not None for argument in arguments)
        if input_count > launches.get(key, (0,))[0]:
            launches[key] = input_count, kernel, grid, arguments, options

    monkeypatch.setattr(triton.JITFunction, "run", record_launch)
    for name in zoo.list_models():
        model = zoo.create_model(name, 10)
        features = FUSED.dispatch(
            model.stages, FUSED.dispatch(model.stem, FUSED.from_tensor(torch.zeros(2, 3, 32, 32, dtype=dtype)))
        )
        FUSED.to_tensor(features).sum().backward()
    resize_crops(torch.zeros(3, dtype=torch.uint8), torch.zeros(1, 9, dtype=torch.int64), 8, "bicubic")
    return [launch[1:] for launch in launches.values()]


@pytest.mark.parametrize("capability", SHARED_MEMORY_BYTES)
def test_kernels_compile_and_fit_in_shared_memory(capability, monkeypatch):
    from zoo.kernels.triton import tiles

    limit = SHARED_MEMORY_BYTES[capability]
    monkeypatch.setattr(tiles, "get_gpu_limits", lambda _: tiles.GpuLimits(80, limit, capability >= 80))
    monkeypatch.setattr(triton.runtime.driver, "_active", OfflineDriver(capability))
    with monkeypatch.context() as patch:
        launches = record_launches(patch, torch.float16 if capability < 80 else torch.bfloat16)
    assert len({kernel for kernel, *_ in launches}) == 17
    for kernel, grid, arguments, options in launches:
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= limit, (kernel, options)
