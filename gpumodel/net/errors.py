"""Where in a file something stands, and the error that says so."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpumodel.errors import UserError


class LayerParsingError(UserError):
    """A mistake in a net's definition, parameters or stored arrays."""


@dataclass(frozen=True)
class Place:
    file: str
    line: int | None = None
    uses: tuple[int | None, ...] = ()  # of the block that it stands in, and of the blocks round that

    def __str__(self) -> str:
        uses = ", ".join(f"in the block used on line {line}" for line in self.uses)
        return (self.file if self.line is None else f"{self.file}:{self.line}") + (f" ({uses})" if uses else "")

    def used_at(self, use: "Place") -> "Place":
        return Place(self.file, self.line, (use.line, *use.uses))

    def about(self, layer: str, text: str) -> str:
        return f"{self}: Layer {quoted(layer)}: {text}"


def quoted(text: str) -> str:
    """The user's text for a message: on one line, and short."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower()[:80], spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The cure for a name that is none of `known`."""
    names = list(known)
    if match := nearest(word, names):
        return f"did you mean {quoted(match)}?"
    return f"choose from {listed(names, 40)}" if names else "there is none to choose from"


def listed(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
