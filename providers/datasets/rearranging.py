"""Copies the cases of batch folders into a new one, in another order or another division."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from providers.datasets.assembling import holds_vectors, shape_of, training_statistics, write_parts
from providers.datasets.cases import Label, Spool, classes_in, new_spool
from providers.datasets.listing import Warn, drop_copies
from providers.datasets.parallel import with_progress
from providers.datasets.splitting import HELD_OUT, TEST, TRAIN, Division, Parts, divide, find_originals
from providers.datasets.stored import ALL, StoredFolder
from providers.errors import UserError
from providers.folder import Meta, as_ranges
from providers.recipe import Recipe
from providers.tasks import REGRESSION


class Ranges(NamedTuple):
    """The batches that the user has said are for testing and for training."""

    test: Sequence[int] | None = None
    train: Sequence[int] | None = None


def rearrange(
    action: str, sources: list[StoredFolder], ranges: Ranges, division: Division, folder: Path, warn: Warn
) -> Meta:
    """Copies the cases into a new folder. Only "split" moves any to another part, and never a held-out one."""
    meta, task = _common_meta(sources), sources[0].task
    any_unmarked = any(source.unmarked_batches() for source in sources)
    batches = [
        _parts_of(source, ranges if source.unmarked_batches() or not any_unmarked else Ranges()) for source in sources
    ]
    with new_spool(folder) as spool:
        parts = _read_all(sources, batches, meta["label_names"], spool, warn)
        originals = find_originals(spool.digests, holds_vectors(meta))
        if action == "split":
            parts = _split(parts, spool.labels, originals, task, division)
        elif action == "sort":
            parts = {name: sorted(part, key=lambda case: _sort_key(spool.labels[case])) for name, part in parts.items()}
        else:  # a merge shuffles too, or the net would see one source after the other
            rng = np.random.default_rng(division.seed)
            parts = {name: rng.permutation(part).tolist() for name, part in parts.items()}
        if action in ("split", "merge"):
            parts = drop_copies(parts, originals, spool, warn)
            meta |= training_statistics(spool, next(iter(parts.values())), meta)
        return write_parts(spool, parts, meta, division.per_batch, folder)


def _parts_of(source: StoredFolder, ranges: Ranges) -> dict[str, list[int]]:
    """The batches of each part. Refuses to guess, where batches that were set aside could be mixed into training."""
    parts, unmarked = source.parts(*ranges), source.unmarked_batches()
    if ranges.test and not ranges.train:
        rest = [number for number in unmarked if number not in ranges.test]
        if rest and min(rest) < ranges.test[0] < max(rest):
            raise UserError(
                f"{source.path}: the batches after --test-range may be for training or held out. Give --train-range."
            )
    elif not ranges.train and unmarked and sum(map(len, parts.values())) > 1:
        raise UserError(
            f"{source.path}: does not say whether to train or to test on data_batch_{as_ranges(unmarked)}, and the two "
            "must not be mixed. Give --test-range and --train-range as for training, or only --train-range if all are "
            "for training."
        )
    return parts


def _split(parts: Parts, labels: list[Label], originals: list[int], task: str, division: Division) -> Parts:
    held_out = set(parts.get(HELD_OUT, ()))
    given = [HELD_OUT if case in held_out else TRAIN for case in range(len(labels))]
    return divide(labels, given, task, division, originals) | ({HELD_OUT: parts[HELD_OUT]} if held_out else {})


def _common_meta(sources: list[StoredFolder]) -> Meta:
    first = sources[0]
    for source in sources[1:]:
        for trait, own in _traits(source).items():
            if own != (expected := _traits(first).get(trait)):
                raise UserError(
                    f"{source.path} and {first.path} differ in their {trait}: {own} and {expected}. "
                    "Make both with the same options."
                )
    recipe = _common_recipe(sources)
    names = list(first.meta["label_names"])  # which may repeat a name, as ILSVRC's do
    for source in sources[1:]:
        names += [name for name in dict.fromkeys(source.meta["label_names"]) if name not in names]
    meta = first.meta | {"label_names": names}
    if recipe and recipe != first.recipe():
        meta["recipe"] = recipe.describe()
    if "num_classes" in meta:
        meta["num_classes"] = max(meta["num_classes"], len(names))
    if not all(source.meta.get("mirror", 1) for source in sources):
        meta["mirror"] = 0
    return meta


def _common_recipe(sources: list[StoredFolder]) -> Recipe | None:
    """The recipe of a source that had files of more than 8 bits, if any did, since it has their levels."""
    recipes = {source.path: recipe for source in sources if (recipe := source.recipe())}
    chosen = max(recipes, key=lambda path: recipes[path].levels is not None, default=sources[0].path)
    for path, recipe in recipes.items():
        if not recipe.agrees_with(recipes[chosen]):
            raise UserError(
                f"{path} and {chosen} differ in their way of storing images: {recipe} and {recipes[chosen]}. "
                "Make both with the same options."
            )
    return recipes.get(chosen)


def _traits(source: StoredFolder) -> dict[str, object]:
    meta = source.meta
    return {
        "kind": meta["dp_type"].removesuffix("-cropped"),
        "shape": list(meta["dims"]) if "dims" in meta else shape_of(meta),
        "task": source.task,
        "targets": meta["label_names"] if source.task == REGRESSION else None,
        "being made from image files": source.recipe() is not None,
    }


def _read_all(
    sources: list[StoredFolder], batches: list[dict[str, list[int]]], names: list[str], spool: Spool, warn: Warn
) -> Parts:
    parts: Parts = {name: [] for name in (TRAIN, ALL, TEST, HELD_OUT)}
    for source, own_parts in zip(sources, batches, strict=True):
        own_names = source.meta["label_names"]
        numbers = None if own_names == names[: len(own_names)] else dict(enumerate(map(names.index, own_names)))
        queue = [(part, number) for part, own in own_parts.items() for number in own]
        for part, number in with_progress(queue, "reading", len(queue), "batches"):
            for case in source.cases(number):
                parts.setdefault(part, []).append(len(spool))
                spool.append(case._replace(label=_renumbered(case.label, numbers, source)) if numbers else case)
        if source.other_keys:
            warn(f"{source.path}: not copied, as they have no item for each case: {sorted(source.other_keys)}.")
    if not len(spool):
        raise UserError(f"{sources[0].path}: its batches are empty. Make them again.")
    if parts[TRAIN] or parts[TEST]:
        parts[TRAIN] += parts.pop(ALL)
    return {name: part for name, part in parts.items() if part}


def _renumbered(label: Label, numbers: dict[int, int], source: StoredFolder) -> Label:
    if unknown := set(classes_in(label, source.task)) - numbers.keys():
        raise UserError(
            f"{source.path}: the label {min(unknown)} has no name, so its class cannot be matched. Add one."
        )
    if label is None:
        return None
    return [numbers[own] for own in label] if isinstance(label, list) else numbers[label]


def _sort_key(label: Label) -> list[float]:
    if label is None:
        raise UserError("These batches have no classes to sort by: matrix 1 must be one row of class numbers.")
    return label if isinstance(label, list) else [label]
