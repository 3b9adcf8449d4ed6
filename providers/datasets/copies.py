"""Finds cases with identical inputs, so that no net is tested on what it was trained on."""

from collections.abc import Callable, Sequence

from providers.errors import UserError

_REPEATS_OF_FEW_VALUES = 10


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
