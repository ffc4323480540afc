"""The CPU and memory quotas of a Linux container, from cgroup v1 or v2. Elsewhere there are none."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")
# For v2 and v1: the files with the limit and the usage, and the prefix of the hierarchical keys in memory.stat.
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def read_cpu_quota() -> float:
    """In cores. Infinite without a quota."""
    quotas = [math.inf]
    for directory in _iterate_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No quota is "max" in v2, and -1 in v1.
                quota, period = (int(field) for name in names for field in (directory / name).read_text().split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)


def read_memory_headroom() -> float:
    """The bytes that can be allocated below the limit, counting the page cache as free. Infinite without a limit."""
    headrooms = [math.inf]
    for directory in _iterate_directories("memory"):
        for limit_name, usage_name, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
                headrooms.append(max(0, limit - usage + _read_page_cache_bytes(directory, prefix)))
    return min(headrooms)


def _read_page_cache_bytes(directory: Path, prefix: str) -> int:
    with suppress(OSError):
        statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        return sum(int(statistics.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))
    return 0


def _iterate_directories(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, whose quotas all apply. A container may have only the mount's root."""
    with suppress(OSError):
        for line in _MEMBERSHIP_PATH.read_text(errors="surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, path = _MOUNT_DIRECTORY / (controllers and controller), PurePosixPath(group.lstrip("/"))
                yield from (mount / ancestor for ancestor in (path, *path.parents))
