"""Matches the classes of some data with those that a net was trained on, by name."""

from collections import Counter
from collections.abc import Sequence

from providers.errors import DataProviderException

NAMES_IN_ERRORS = 6


class ClassMismatch(DataProviderException):
    """The data's classes are not the net's. The text is a clause, for the caller to put into a sentence."""


def class_places(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's place in `known`. Equal lists go by position, since two classes may have one name."""
    if list(names) == list(known):
        return list(range(len(names)))
    places = {name: place for place, name in enumerate(known)}
    if unknown := [name for name in names if name not in places]:
        raise ClassMismatch(f"has classes that the net does not know: {some_names(unknown)}")
    given, trained = Counter(names), Counter(known)
    if repeated := [name for name in given if max(given[name], trained[name]) > 1]:
        raise ClassMismatch(f"lists its classes otherwise than the net, and several are named {some_names(repeated)}")
    return [places[name] for name in names]


def some_names(names: Sequence[str]) -> str:
    more = len(names) - NAMES_IN_ERRORS
    return ", ".join(map(repr, names[:NAMES_IN_ERRORS])) + f" and {more:,} more" * (more > 0)
