"""The arrays that the engine adds to a layer's state as its update rule needs them. An absent one starts afresh.

Each is named after the array that it accompanies: `weightsMean`, `biasesAverage`. Those of `weights` are lists.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any

from gpumodel.net.layers.recurrent import Lstm
from gpumodel.net.layers.trainable import Trainable

PENDING, MEAN, SQUARES, UPDATES = "Pending", "Mean", "Squares", "Updates"
AVERAGE, AVERAGE_UPDATES = "Average", "AverageUpdates"
MOMENTS = (MEAN, SQUARES, UPDATES)
AVERAGES = (AVERAGE, AVERAGE_UPDATES)
COUNTS = (UPDATES, AVERAGE_UPDATES)  # of one value; the others are shaped like their array
SUFFIXES = (PENDING, *MOMENTS, *AVERAGES)


def extra_keys(layer: Trainable) -> list[tuple[str, str]]:
    """Each array's key with each suffix that it can have."""
    learnt = [(key, suffix) for key in ("weights", "biases") for suffix in SUFFIXES]
    return learnt + [(key, suffix) for key in layer.statistics for suffix in AVERAGES]


def memory_keys(layer: Trainable) -> list[str]:
    """Of what the layer carries from one minibatch to the next."""
    return [layer.memory.key] if isinstance(layer, Lstm) and layer.carries else []


def item_of(entry: Mapping[str, Any], key: str, index: int) -> Any:
    """A list ends with the last input that has such an array."""
    items = entry.get(key) or ()
    return items[index] if index < len(items) else None


def set_item(entry: MutableMapping[str, Any], key: str, index: int, array: Any) -> None:
    items = [item_of(entry, key, position) for position in range(len(entry["weights"]))]
    items[index] = array
    entry.pop(key, None)
    if any(item is not None for item in items):
        entry[key] = items


def drop_stale(layer: Trainable, entry: dict[str, Any]) -> None:
    """Removes what another update rule has left, and records this one.

    Optimisers keep different things under the same names, and gradients that wait may have their rate applied or not.
    """
    stale: list[str] = [] if layer.average else [*AVERAGES]
    if entry.get("optimizer", layer.optimizer) != layer.optimizer:
        stale += [PENDING, *MOMENTS]
    if entry.get("clipNorm", layer.clip) != layer.clip:
        stale.append(PENDING)
    for key, suffix in extra_keys(layer):
        if suffix in stale:
            entry.pop(key + suffix, None)
    entry |= {"optimizer": layer.optimizer, "clipNorm": layer.clip}
