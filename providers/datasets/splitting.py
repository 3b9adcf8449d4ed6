"""Divides cases into a part to train on and a part to test on, which share no copies, and knows the parts by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from providers.datasets.cases import Label, classes_in
from providers.errors import UserError
from providers.tasks import REGRESSION

TRAIN, TEST, HELD_OUT = "train", "test", "held-out"
VALIDATION = "val"

Parts = dict[str, list[int]]  # the cases of each part, in order

_MOST_BANDS, _LEAST_IN_A_BAND = 10, 20

PART_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval", "evaluation"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PART = "|".join(sorted(PART_NAMES, key=len, reverse=True))
_RUN_TOGETHER = re.compile(rf"({_PART})({_PART})?(?:set|data|images|imgs)?")

_REPEATS_OF_FEW_VALUES = 10


@dataclass(frozen=True)
class Division:
    test_share: float = 0.2
    seed: int = 0
    per_batch: int | None = None
    holds_out: bool = False  # there must be a held-out part, on which no choice is made


def divide(
    labels: Sequence[Label], given: Sequence[str], task: str, division: Division, originals: Sequence[int] | None = None
) -> Parts:
    """Sorts cases into shuffled parts. `given` has each one's part: TRAIN, VALIDATION or TEST.

    Validation cases are tested on, and then test cases are held out. With neither, a share of the training cases is set
    aside, and a copy goes where the case that `originals` has for it goes. A part that has to be held out is the
    source's own, if it has one.
    """
    cases = {part: [case for case, own in enumerate(given) if own == part] for part in (TRAIN, VALIDATION, TEST)}
    train, others = cases[TRAIN], [cases[part] for part in (VALIDATION, TEST) if cases[part]]
    if not train:
        raise UserError("No usable case is meant for training. Put some in the part named train.")
    rng = np.random.default_rng(division.seed)
    originals = originals or range(len(labels))
    while len(others) < 1 + division.holds_out:
        distinct = sorted({originals[case] for case in train})
        places = _stratified_sample([labels[case] for case in distinct], task, division.test_share, rng)
        chosen = {distinct[place] for place in places}
        others.insert(0, [case for case in train if originals[case] in chosen])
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
        raise UserError(
            "Too few different cases are left to test on. A class needs one for each part at least; add more."
        )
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


def parts_named_in(name: str) -> set[str]:
    """The parts whose words stand in a name, such as "seg_train", "TestSet", "val2017" or "trainval"."""
    matches = (_RUN_TOGETHER.fullmatch(word.lower()) for word in _WORD.findall(name))
    return {PART_NAMES[word] for match in matches if match for word in match.groups() if word}


def part_named_in(name: str) -> str | None:
    """The one part that a name stands for. "train_val" is for training, and "train_test" says nothing."""
    parts = parts_named_in(name)
    if parts == {TRAIN, VALIDATION}:
        return TRAIN
    return parts.pop() if len(parts) == 1 else None


def part_called(name: str) -> str | None:
    """The part, if the name says nothing else: "Train" and "Validation Set" do, and "train_old" does not."""
    match = _RUN_TOGETHER.fullmatch(re.sub(r"[\W_]", "", name.casefold()))
    return PART_NAMES[match[1]] if match and not match[2] else None


def find_originals(digests: Sequence[int], are_vectors: bool) -> list[int]:
    """For each case, the first case that is identical to it, which may be itself.

    Vectors that each recur many times are no copies: their few possible values, such as four bits, force the repeats.
    """
    first: dict[int, int] = {}
    originals = [first.setdefault(digest, case) for case, digest in enumerate(digests)]
    if are_vectors and len(digests) > _REPEATS_OF_FEW_VALUES * len(first):
        return list(range(len(digests)))
    return originals


def without_copies(
    parts: dict[str, list[int]], originals: Sequence[int], name_of: Callable[[int], str]
) -> tuple[dict[str, list[int]], list[str]]:
    """Drops each case that is identical to one of an earlier part. Also returns the reason for each."""
    earlier: dict[int, tuple[int, str]] = {}
    kept, reasons = {}, []
    for part, cases in parts.items():
        kept[part] = [case for case in cases if originals[case] not in earlier]
        for case in sorted(set(cases) - set(kept[part])):
            twin, place = earlier[originals[case]]
            reasons.append(f"{name_of(case)}: identical to {name_of(twin)} in the {place} part.")
        if not kept[part]:
            raise UserError(
                f"Every case of the {part} part is a copy, so it would measure nothing. {reasons[-1]} "
                "Give other cases to test on, or none."
            )
        earlier |= {originals[case]: (case, part) for case in sorted(kept[part], reverse=True)}
    return kept, reasons
