"""The share of the machine that this process may use, which in a container is less than the whole."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores in the affinity mask, or the CPU quota rounded up if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group / "cpu.max") + _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory() -> int:
    """The memory that this process may use, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """Our control group and its ancestors, whose limits all apply, in cgroup versions 1 and 2."""
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for mount in _mounts(controller) if controllers else [CGROUP_ROOT]:
                yield from (mount / level for level in (group, *group.parents))


def _mounts(controller: str) -> list[Path]:
    """A controller's folders in cgroup version 1. Those that share a folder stand in any order in its name."""
    return [folder for folder in CGROUP_ROOT.glob("*") if controller in folder.name.split(",")]


def _numbers(*files: Path) -> list[int]:
    """Leaves out "max" and "-1", which mean no limit."""
    return [int(word) for file in files for word in _text(file).split() if word.isdigit()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
