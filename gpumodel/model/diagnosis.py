"""Finds the layer in which a NaN or an infinity first shows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpumodel.model.session import Session
from gpumodel.plan import Purpose
from gpumodel.runs.progress import is_finite

PROBE_VALUES = 1 << 24  # of all layers' outputs, at one time


def first_non_finite_layer(session: Session, layers: Mapping[str, Any]) -> str | None:
    """The first with such a value in its weights, or else in its outputs on the last batch."""
    net, names = session.net, list(session.net.layers)
    first = next((name for name in net.trainable if not _has_finite_arrays(layers[name])), None)
    batch = session.last_batch
    if batch is None:
        return first
    suspects = names[: names.index(first)] if first else names
    purpose = Purpose(training=False, features=tuple(name for name in suspects if name not in net.costs))
    cases = max(1, PROBE_VALUES // sum(layer.outputs for layer in net.layers.values()))
    for start in range(0, batch.cases, cases):
        result = session.run(batch.select(slice(start, start + cases)), purpose)
        values = result.features | result.costs
        if found := next((name for name in suspects if not is_finite(values[name])), None):
            return found
    return first


def _has_finite_arrays(layer: Mapping[str, Any]) -> bool:
    items = (item for value in layer.values() for item in (value if isinstance(value, list) else [value]))
    return all(np.isfinite([item.min(), item.max()]).all() for item in items if isinstance(item, np.ndarray))
