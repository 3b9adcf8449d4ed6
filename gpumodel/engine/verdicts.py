"""Remembers what self-checks and timings have found, one small file for each, in the user's cache folder."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from gpumodel.engine.cache import cache_folder
from gpumodel.engine.choices import digest
from gpumodel.engine.device import Device
from gpumodel.engine.wheels import loaded_files
from gpumodel.plan import Plan
from providers.atomic import replacing

VERSION = 2
# A driver's update, or a new build of ours, changes these files and not always a version that they report.
LIBRARIES = ["libcuda.so", "libgpumodel_cuda"]

_installations: WeakKeyDictionary[Device, object] = WeakKeyDictionary()


@dataclass
class Verdict:
    """Of one plan's step, for one case count."""

    rejected: list[tuple[int, str]] = field(default_factory=list)  # ops, each with a candidate that failed there
    in_order: bool = False  # the step runs on one stream, without a graph
    findings: list[str] = field(default_factory=list)  # why, for the log
    passed: list[str] = field(default_factory=list)  # the kernels that agreed with the CPU, once all have


def cached_path(folder: str, device: Device, key: object) -> Path:
    """For what holds of this very card, with this driver and these libraries."""
    if device not in _installations:
        paths = filter(os.path.exists, loaded_files(LIBRARIES))  # one may have been replaced since it was loaded
        files = [(path, (info := Path(path).stat()).st_size, info.st_mtime_ns) for path in paths]
        _installations[device] = device.name, device.identity, files, device.settings.plain
    return cache_folder() / folder / f"{digest((_installations[device], key))}.json"


def read_cached(path: Path) -> dict[str, Any]:
    """Nothing for a file that is missing or damaged, which only costs time."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) and stored.get("version") == VERSION else {}


def write_cached(path: Path, entries: dict[str, Any]) -> None:
    with suppress(OSError):  # without a cache, each run finds out for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps({"version": VERSION, **entries}).encode())


def verdict_path(device: Device, plan: Plan, step: object) -> Path:
    """`step` is whatever else the kernels depend on."""
    ops = [
        (
            op.kind,
            op.args,
            op.share,
            op.joined,
            [(role, x.size, x.type, x.space, x.offset) for role, x in op.tensors.items()],
        )
        for op in plan.ops
    ]
    return cached_path("self-checks", device, (ops, step))


def recall(path: Path) -> Verdict | None:
    match read_cached(path):
        case {"rejected": list(pairs), "in_order": bool(in_order), "findings": list(findings), "passed": list(passed)}:
            if all(isinstance(pair, list) and list(map(type, pair)) == [int, str] for pair in pairs):
                return Verdict(list(map(tuple, pairs)), in_order, list(map(str, findings)), passed)
    return None


def remember(path: Path, verdict: Verdict) -> None:
    write_cached(path, asdict(verdict))
