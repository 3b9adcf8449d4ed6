"""Which ranks compute each layer, and which of a step's cases each of them takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpumodel.plan.state import Array

Group = tuple[int, ...]  # ranks, in rising order


def share_of(cases: int, group: Group, rank: int) -> range:
    """As in csrc/ops/slice.h."""
    place = group.index(rank)
    return range(cases * place // len(group), cases * (place + 1) // len(group))


@dataclass(frozen=True)
class Placement:
    rank: int
    everyone: Group
    layers: dict[str, Group]  # the others are everywhere

    def of(self, layer: str) -> Group:
        return self.layers.get(layer, self.everyone)

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys([self.everyone, *self.layers.values()]))


def place_layers(positions: Mapping[str, tuple[int, ...]], arrays: Iterable[Array], rank: int, ranks: int) -> Placement:
    """A net whose `gpu=` keys are all alike runs whole on every rank. Any other's positions are dealt out to them."""
    everyone, lists = tuple(range(ranks)), {frozenset(places) for places in positions.values() if places}
    if len(lists) < 2:
        return Placement(rank, everyone, {})
    period = min(ranks, 1 + max(map(max, lists)))
    layers = {
        name: tuple(member for member in everyone if any((member - place) % period == 0 for place in places))
        for name, places in positions.items()
        if places
    }
    # Layers that share an array go together, so that it has one home.
    families = {name: {name} for name in layers}
    for array in arrays:
        family = {name for use in array.uses for name in families[use.layer]}
        families |= dict.fromkeys(family, family)
    homes = {name: next(layers[x] for x in layers if x in family) for name, family in families.items()}
    return Placement(rank, everyone, homes)
