"""What the log and the records say about a net's layers: their settings, weights and times, and where a NaN began."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine import TRAIN
from gpumodel.model.session import Session
from gpumodel.net import Net, State
from gpumodel.net.masks import sparsity
from gpumodel.plan import Purpose
from gpumodel.runs.progress import is_finite

PIECE_VALUES = 1 << 16
PROBE_VALUES = 1 << 24  # of all layers' outputs, at one time


def hyperparameters(net: Net, layers: State) -> dict[str, str]:
    """The keys of the two cfg files, as layer.key, and the share of the weights that is pruned."""
    description, pruned = net.describe(), sparsity(net, layers)
    sections = [*description["definition"], *description["parameters"].items()]
    values = {f"{layer}.{key}": text for layer, texts in sections for key, text in texts.items()}
    return values | ({"sparsity": f"{pruned:.4g}"} if pruned else {})


def weight_lines(net: Net, layers: Mapping[str, Any]) -> Iterator[str]:
    for name, layer in net.trainable.items():
        arrays = layers[name]
        for index, pair in enumerate(zip(arrays["weights"], arrays["weightsInc"], strict=True)):
            size, step = map(mean_magnitude, pair)
            yield f"Layer '{name}' weights[{index}]: {size:e} [{step:e}] [{step / size if size else 0:e}]"
        if layer.use_bias:
            size, step = map(mean_magnitude, (arrays["biases"], arrays["biasesInc"]))
            yield f"Layer '{name}' biases: {size:e} [{step:e}]"


def mean_magnitude(array: NDArray[np.float32]) -> float:
    """The mean absolute value. It is summed piece by piece, so that a large matrix is never copied."""
    values = array.ravel(order="K")
    pieces = (values[start : start + PIECE_VALUES] for start in range(0, values.size, PIECE_VALUES))
    with np.errstate(over="ignore", invalid="ignore"):
        return sum(float(np.abs(piece).sum()) for piece in pieces) / values.size


def profile_tables(session: Session) -> Iterator[str]:
    for title, purpose in ("training", TRAIN), ("testing", session.test_purpose):
        if table := session.engine.profile(purpose):
            yield f"Profile of {title}:\n{table}"


def first_non_finite_layer(session: Session) -> str | None:
    """The first layer with a NaN or an infinity in its weights, or else in its outputs on the last batch."""
    net, names = session.net, list(session.net.layers)
    first = next((name for name in net.trainable if not _has_finite_arrays(session.layers[name])), None)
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
