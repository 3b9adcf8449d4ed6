"""A person's labelled cases, whatever form they came in, and their batch folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from providers.datasets.assembling import holds_vectors, training_statistics, write_parts
from providers.datasets.cases import Label, Spool
from providers.datasets.splitting import TRAIN, Division, Parts, divide, find_originals, without_copies
from providers.errors import UserError
from providers.folder import Meta
from providers.paths import natural_order
from providers.tasks import CLASSES

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Labelling:
    task: str
    names: list[str]  # of the classes, or the targets
    labels: list[Label]


@dataclass(frozen=True)
class Listing:
    files: list[Path]
    labelling: Labelling
    parts: list[str]  # for each file, TRAIN, VALIDATION or TEST
    left_out: list[str]  # why, for each file or row that isn't listed


def by_class_name(own_names: list[str]) -> Labelling:
    numbers = numbered(own_names)
    return Labelling(CLASSES, list(numbers), [numbers[name] for name in own_names])


def numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(sorted(set(names), key=natural_order))}


def write_labelled(spool: Spool, given: list[str], meta: Meta, division: Division, folder: Path, warn: Warn) -> Meta:
    """Divides the cases and writes their batches. `given` has each one's part, and `meta` what is known so far."""
    if meta["task"] == CLASSES:
        meta = meta | {"label_names": _keep_used_classes(spool, given, meta["label_names"], warn)}
    originals = find_originals(spool.digests, holds_vectors(meta))
    parts = drop_copies(divide(spool.labels, given, meta["task"], division, originals), originals, spool, warn)
    meta = meta | training_statistics(spool, parts[TRAIN], meta)
    return write_parts(spool, parts, meta, division.per_batch, folder)


def drop_copies(parts: Parts, originals: list[int], spool: Spool, warn: Warn) -> Parts:
    """Leaves out, and names, the cases to test on that are identical to one of an earlier part."""
    parts, reasons = without_copies(parts, originals, spool.name_of)
    for reason in reasons:
        warn(f"Left out {reason}")
    if reasons:
        warn(f"Copies left out, as named above: {len(reasons):,}.")
    return parts


def _keep_used_classes(spool: Spool, given: list[str], names: list[str], warn: Warn) -> list[str]:
    used = set(spool.labels)
    trained = {label for label, part in zip(spool.labels, given, strict=True) if part == TRAIN}
    if trained and (untrained := used - trained):
        raise UserError(
            f"The class {names[min(untrained)]!r} has cases to test on, but no usable one to train on. "
            "Spell it alike in both parts, or remove it."
        )
    if len(used) < 2:
        raise UserError(
            f"Every usable case is of the class {names[min(used)]!r}, and a net needs two or more to tell apart. "
            "Check the path: a folder needs a folder for each class right inside it."
        )
    for number, name in enumerate(names):
        if number not in used:
            warn(f"The class {name!r} has no usable case, and is left out.")
    numbers = {old: new for new, old in enumerate(sorted(used))}
    spool.labels = [numbers[label] for label in spool.labels]
    return [names[old] for old in numbers]
