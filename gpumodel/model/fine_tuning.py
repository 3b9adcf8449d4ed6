"""--init-from: what a new run takes from a checkpoint, and what it says about that."""

import textwrap
from collections.abc import Callable, Iterable

from gpumodel.checkpoint import load_for_use
from gpumodel.errors import ModelStateException, warn
from gpumodel.inference import TrainedNet
from gpumodel.net.transfer import Transfer

DonorLoader = Callable[[str], TrainedNet]

LIST_WIDTH = 120
NAMES_IN_ERRORS = 6


def load_donor(path: str) -> TrainedNet:
    """Loads what --init-from names. A run folder stands for its best checkpoint, if it keeps one."""
    checkpoint = load_for_use(path)
    for warning in checkpoint.warnings:
        warn(warning)
    return TrainedNet(checkpoint)


def require_common_layers(transfer: Transfer, source: str) -> None:
    if transfer.taken:
        return
    clashes = [f"{name}: {transfer.skipped[name]}" for name in transfer.new if name in transfer.skipped]
    theirs, ours = _some(list(transfer.skipped)), _some(transfer.new)
    raise ModelStateException(
        f"--init-from {source} has no layer that fits this net. Its layers with weights are {theirs}, and this net's "
        f"are {ours}. "
        + f"({'; '.join(clashes[:NAMES_IN_ERRORS])}.) " * bool(clashes)
        + "Give the layers to be taken the same names and sizes."
    )


def _some(names: list[str]) -> str:
    return (", ".join(names[:NAMES_IN_ERRORS]) or "none") + ", ..." * (len(names) > NAMES_IN_ERRORS)


def transfer_lines(transfer: Transfer, source: str) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in transfer.skipped.items():
        by_reason.setdefault(reason, []).append(name)
    return [
        f"First weights from {source}",
        _listed("taken", transfer.taken),
        *(_listed("skipped", names, f" ({reason})") for reason, names in by_reason.items()),
        *([_listed("new", transfer.new)] if transfer.new else []),
    ]


def transfer_gist(transfer: Transfer, source: str) -> str:
    layers = len(transfer.taken) + len(transfer.new)
    return f"{len(transfer.taken)} of {layers} layers from {source}" + f"; {len(transfer.new)} new" * bool(transfer.new)


def _listed(heading: str, names: Iterable[str], remark: str = "") -> str:
    first = f"  {heading + ':':9}"
    text, indent = ", ".join(names) + remark, " " * len(first)
    return textwrap.fill(text, LIST_WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)
