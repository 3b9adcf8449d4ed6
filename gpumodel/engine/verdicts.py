"""Remembers what self-checks have found, one small file for each, in the user's cache folder."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpumodel.engine.cache import cache_folder
from gpumodel.engine.device import Device
from gpumodel.engine.wheels import loaded_files
from gpumodel.plan import Plan
from providers.atomic import replacing

VERSION = 2
# A driver's update, or a new build of ours, changes these files and not always a version that they report.
LIBRARIES = ["libcuda.so", "libgpumodel_cuda"]


@dataclass
class Verdict:
    """Of one plan's step, for one case count."""

    firsts: list[int]  # where each op's choice among its candidates starts
    in_order: bool = False  # the step runs on one stream, without a graph
    findings: list[str] = field(default_factory=list)  # why, for the log
    passed: list[str] = field(default_factory=list)  # the kernels that agreed with the CPU, once all have


def verdict_path(device: Device, plan: Plan, step: object) -> Path:
    """`step` is whatever else the kernels depend on."""
    files = [(path, (info := Path(path).stat()).st_size, info.st_mtime_ns) for path in _library_files()]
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
    key = device.name, device.identity, files, device.settings.plain, ops, step
    return cache_folder() / "self-checks" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"


def _library_files() -> list[str]:
    return list(filter(os.path.exists, loaded_files(LIBRARIES)))  # one may have been replaced since it was loaded


def recall(path: Path, ops: int) -> Verdict | None:
    """Nothing for a file that is missing or damaged, which only costs a new check."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    match stored:
        case {"firsts": list(firsts), "in_order": bool(in_order), "findings": list(findings), "passed": list(passed)}:
            fit = len(firsts) == ops and all(isinstance(first, int) and 0 <= first < 2**31 for first in firsts)
            if stored.get("version") == VERSION and fit:
                return Verdict(firsts, in_order, list(map(str, findings)), passed)
    return None


def remember(path: Path, verdict: Verdict) -> None:
    with suppress(OSError):  # without a cache, each run makes its own check
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps({"version": VERSION, **asdict(verdict)}).encode())
