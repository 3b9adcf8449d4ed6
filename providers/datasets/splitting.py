"""Divides cases into a part to train on and a part to test on."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from providers.datasets.cases import Label, classes_in
from providers.errors import UserError
from providers.tasks import REGRESSION

TRAIN, TEST, HELD_OUT = "train", "test", "held-out"
VALIDATION = "val"

Parts = dict[str, list[int]]  # the cases of each part, in order

_MOST_BANDS, _LEAST_IN_A_BAND = 10, 20


@dataclass(frozen=True)
class Division:
    test_share: float = 0.2
    seed: int = 0
    per_batch: int | None = None


def divide(
    labels: Sequence[Label], given: Sequence[str], task: str, division: Division, originals: Sequence[int] | None = None
) -> Parts:
    """Sorts cases into shuffled parts. `given` has each one's part: TRAIN, VALIDATION or TEST.

    Validation cases are tested on, and then test cases are held out. With neither, a share of the training cases is set
    aside, and a copy goes where the case that `originals` has for it goes.
    """
    cases = {part: [case for case, own in enumerate(given) if own == part] for part in (TRAIN, VALIDATION, TEST)}
    train, others = cases[TRAIN], [cases[part] for part in (VALIDATION, TEST) if cases[part]]
    if not train:
        raise UserError("No usable case is meant for training. Put some in the part named train.")
    rng = np.random.default_rng(division.seed)
    if not others:
        originals = originals or range(len(labels))
        distinct = sorted({originals[case] for case in train})
        places = _stratified_sample([labels[case] for case in distinct], task, division.test_share, rng)
        chosen = {distinct[place] for place in places}
        others = [[case for case in train if originals[case] in chosen]]
        train = [case for case in train if originals[case] not in chosen]
    parts = zip((TRAIN, TEST, HELD_OUT), (train, *others), strict=False)
    return {name: rng.permutation(part).tolist() for name, part in parts}


def _stratified_sample(labels: Sequence[Label], task: str, share: float, rng: np.random.Generator) -> list[int]:
    """Each stratum gives its share, but at least one case, and never its last."""
    strata = defaultdict(list)
    for case, stratum in enumerate(_strata(labels, task)):
        strata[stratum].append(case)
    sample = []
    for cases in strata.values():
        sample += rng.permutation(cases)[: min(max(round(share * len(cases)), 1), len(cases) - 1)].tolist()
    if not sample:
        raise UserError(f"{len(labels)} different cases leave none to test on. A class needs at least two; add more.")
    return sample


def _strata(labels: Sequence[Label], task: str) -> list[Hashable]:
    """A case's rarest class, or the band in which its first target lies."""
    if task == REGRESSION:
        bands = min(max(len(labels) // _LEAST_IN_A_BAND, 1), _MOST_BANDS)
        ranks = np.argsort([targets[0] for targets in labels], kind="stable").argsort()
        return list(ranks * bands // len(labels))
    classes = [classes_in(label, task) for label in labels]
    counts = Counter(number for own in classes for number in own)
    return [min(own, key=counts.__getitem__, default=None) for own in classes]
