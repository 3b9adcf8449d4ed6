"""--init-from: what a new run takes from a checkpoint, and what it says about that."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gpumodel.checkpoint import load_for_use
from gpumodel.errors import ModelStateException, warn
from gpumodel.inference import TrainedNet
from gpumodel.net.transfer import Transfer
from providers.datasets.parallel import map_items
from providers.datasets.stored import StoredFolder
from providers.decoding import UnreadableImage
from providers.digests import Digests, case_digest, recorded_digests
from providers.folder import Meta
from providers.recipe import Recipe, case_data, store_image

DonorLoader = Callable[[str], TrainedNet]

LIST_WIDTH = 120
NAMES_IN_ERRORS = 6


def load_donor(path: str) -> TrainedNet:
    """Loads what --init-from names. A run folder stands for its best checkpoint, if it keeps one."""
    checkpoint = load_for_use(path)
    for warning in checkpoint.warnings:
        warn(warning)
    return TrainedNet(checkpoint)


def donors_cases(donor: TrainedNet, folder: Path, meta: Meta, held_out: Sequence[int]) -> Digests | None:
    """The digests of the cases that the donor has trained on, also in the form that the held-out batches give them.

    A picture has another digest at another size, so its file is stored once more as the donor's data stored it.
    """
    trained, recipe = donor.training_digests, donor.recorded.recipe
    if trained is None or not (recipe and held_out) or meta.get("recipe") in (None, recipe.describe()):
        return trained
    if (digests := recorded_digests(meta, held_out)) is None:
        return trained
    stored, known = StoredFolder(folder), set(trained.tolist())
    files = [Path(case.extras.get("paths") or "") for number in held_out for case in stored.cases(number)]
    found = zip(digests, map_items(partial(_digest_under, recipe), files), strict=False)
    return np.union1d(trained, np.array([own for own, theirs in found if theirs in known], np.int64))


def _digest_under(recipe: Recipe, file: Path) -> int | None:
    try:
        return case_digest(case_data(store_image(file, recipe)))
    except UnreadableImage:
        return None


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
