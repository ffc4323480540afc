import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from zoo import ZooError, cgroup
from zoo.device import (
    count_usable_cores,
    get_available_memory,
    get_fastest_precision,
    resolve_device,
    use_exact_float32,
)

GIB = 2**30


@pytest.mark.parametrize(("capability", "precision"), [((9, 0), "bf16"), ((8, 0), "bf16"), ((7, 5), "fp16")])
def test_gpu_precision_follows_compute_capability(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert get_fastest_precision(torch.device("cuda")) == precision


@pytest.mark.parametrize(
    ("capabilities", "precision"), [({"avx512_bf16": True}, "bf16"), ({"avx512_bf16": False}, "fp32"), ({}, "fp32")]
)
def test_cpu_precision_follows_its_capabilities(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert get_fastest_precision(torch.device("cpu")) == precision


def test_exact_float32_restores_the_cudnn_settings():
    def get_settings():
        cudnn = torch.backends.cudnn
        return cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision

    expected = get_settings()
    with use_exact_float32():
        assert get_settings() == (False, True, "ieee")
    assert get_settings() == expected


def test_exact_float32_overrides_and_restores_an_inherited_precision():
    backends = torch.backends
    operations = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul
    conv_precision = backends.cudnn.conv.fp32_precision
    try:
        backends.fp32_precision = "tf32"
        with use_exact_float32():
            assert {operation.fp32_precision for operation in operations} == {"ieee"}
        assert backends.cuda.matmul.fp32_precision == "tf32"
        backends.fp32_precision = "ieee"
        assert backends.cuda.matmul.fp32_precision == "ieee"
    finally:
        backends.fp32_precision, backends.cudnn.conv.fp32_precision = "none", conv_precision


def mock_gpus(monkeypatch, capabilities, architectures):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index or 0])
    monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("capabilities", "architectures", "expected"),
    [
        ([(6, 1)], "sm_75 sm_86 compute_120", "cpu"),
        ([(7, 0), (8, 9)], "sm_75 sm_86", "cuda:1"),
        ([(9, 0)], "sm_75 sm_90a", "cuda"),
        ([(12, 0)], "sm_75 sm_100", "cpu"),
        ([(12, 0)], "sm_75 compute_100", "cuda"),
        ([(9, 4)], "gfx90a gfx942", "cuda"),
    ],
)
def test_auto_selects_only_a_gpu_that_torch_has_kernels_for(monkeypatch, capabilities, architectures, expected):
    mock_gpus(monkeypatch, capabilities, architectures)
    assert str(resolve_device("auto")) == expected


def test_explicit_gpu_without_kernels_is_rejected(monkeypatch):
    mock_gpus(monkeypatch, [(6, 1)], "sm_75")
    with pytest.raises(ZooError, match=r"compute capability 6\.1"):
        resolve_device("cuda")


CGROUP_V2_FILES = {
    "membership": "0::/pod/job",
    "pod/cpu.max": "150000 100000",
    "pod/job/cpu.max": "max 100000",
    "pod/memory.max": "max",
    "pod/job/memory.max": 4 * GIB,
    "pod/job/memory.current": 3 * GIB,
    "pod/job/memory.stat": f"anon 1\nactive_file {GIB}\ninactive_file {GIB}",
}
# As in Docker without a cgroup namespace: the listed path is the host's, and the mount's root is the container's.
CGROUP_V1_FILES = {
    "membership": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n1:name=systemd:/",
    "cpu/cpu.cfs_quota_us": 200000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 4 * GIB,
    "memory/memory.usage_in_bytes": GIB,
}
UNLIMITED_V1_FILES = CGROUP_V1_FILES | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096}


@pytest.mark.parametrize(
    ("files", "core_count", "gibibytes"),
    [(CGROUP_V2_FILES, 2, 3), (CGROUP_V1_FILES, 2, 3), (UNLIMITED_V1_FILES, 64, 500), ({}, 64, 500)],
    ids=["v2", "v1", "unlimited", "no_cgroups"],
)
def test_cores_and_memory_follow_the_container_quotas(monkeypatch, files, core_count, gibibytes):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroup, "_MEMBERSHIP_PATH", Path("membership"))
    monkeypatch.setattr(cgroup, "_MOUNT_DIRECTORY", Path())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GIB))
    assert (count_usable_cores(), get_available_memory()) == (core_count, gibibytes * GIB)
