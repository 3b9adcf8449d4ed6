"""What people call the parts of a data set, in the names of folders, files and arrays, and in a table's cells."""

import re

from providers.datasets.splitting import TEST, TRAIN, VALIDATION

PART_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval", "evaluation"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PART = "|".join(sorted(PART_NAMES, key=len, reverse=True))
_RUN_TOGETHER = re.compile(rf"({_PART})({_PART})?(?:set|data|images|imgs)?")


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
