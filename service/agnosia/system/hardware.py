"""How much of the machine this process may use."""

import ctypes
import math
import os
import sys
from functools import cache
from pathlib import Path


@cache
def cores() -> int:
    """Count the usable cores: the process's affinity, capped by its cgroup's CPU quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, cgroup_quota(Path("/sys/fs/cgroup")) or count or 1)


def cgroup_quota(root: Path) -> int | None:
    """Read the CPU quota of cgroup v2 or v1, in whole cores."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((root / name).read_text() for name in names).split()
        except OSError:
            continue
        return math.ceil(int(quota) / int(period)) if quota.isdigit() else None
    return None


def nvidia_driver() -> ctypes.CDLL:
    """Load the driver's library. That starts no CUDA, so a process may still fork."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def has_nvidia_driver() -> bool:
    try:
        nvidia_driver()
    except OSError:
        return False
    return True
