"""--check-grads: the device's backward pass against finite differences of the objective in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from gpumodel.engine.arrays import get_array
from gpumodel.errors import UserError
from gpumodel.inference.batches import Checked, as_floats
from gpumodel.model.session import Session
from gpumodel.net import Net, State, arrange_state
from gpumodel.net.builder import Builder, Slot
from gpumodel.net.float64 import Doubles, Float64Builder
from gpumodel.net.state import PER_INPUT, single_arrays
from gpumodel.plan import Purpose

# A long step crosses the kinks of relu and max, and a short one drowns in rounding. A wrong gradient fails at all.
STEPS = (1e-9, 1e-11, 1e-7, 1e-5, 1e-13)
DIRECTIONS = 16
TOLERANCE = 0.02
CORNER = np.s_[:6, :4]
RULE = "=" * 24


@dataclass(frozen=True)
class Comparison:
    """Slopes along directions of random signs. Their root mean square estimates the norm of the whole array."""

    analytic: Doubles
    numeric: Doubles
    step: float

    @property
    def error(self) -> float:
        """The relative error, which is infinite if a slope is not finite."""
        distance, size = _norm(self.numeric - self.analytic), _norm(self.analytic)
        return distance / size if size and np.isfinite(distance) else np.inf if distance else 0.0

    @property
    def passed(self) -> bool:
        return self.error < TOLERANCE

    def describe(self, slot: Slot, analytic_corner: Doubles, numeric_corner: Doubles) -> str:
        index = "" if slot.index is None else f"[{slot.index}]"
        lines = [
            RULE,
            f"({'PASS' if self.passed else '****FAIL****'}) {slot.layer} {slot.key}{index} GRADIENT CHECK",
            RULE,
            f"Analytic:\n{_table(analytic_corner)}",
            f"Numeric:\n{_table(numeric_corner)}",
            f"Analytic norm: {_norm(self.analytic):e}",
            f"Numeric norm:  {_norm(self.numeric):e}",
            f"Relative error: {self.error:e}",
            f"Step: {self.step:g}",
        ]
        return "\n".join(lines)


def _norm(slopes: Doubles) -> float:
    return float(np.sqrt(np.mean(slopes**2)))


def _table(matrix: Doubles) -> str:
    return "\n".join(" ".join(f"{value:13.6e}" for value in row) for row in matrix)


def check_gradients(session: Session, batch: Checked) -> None:
    """Prints a verdict on each array of parameters, and raises if any fails."""
    print(f"Checking gradients by finite differences on {batch.cases} cases, with the net as in a test")
    objective = _Objective(session.net, session.layers, batch)
    verdicts = []
    for slot, gradient in _analytic_gradients(session, batch).items():
        comparison = objective.compare(slot, gradient)
        print(comparison.describe(slot, gradient[CORNER], objective.corner(slot, comparison.step)), flush=True)
        verdicts.append(comparison.passed)
    if failures := verdicts.count(False):
        print(f"{failures}/{len(verdicts)} TESTS FAILED", flush=True)
        raise UserError(
            "The gradient check failed. That is to be expected below a cnorm layer, where a maximum is tied, "
            "and where gradients vanish or overflow: try another initW."
        )
    print(f"ALL {len(verdicts)} TESTS PASSED")


def _analytic_gradients(session: Session, batch: Checked) -> dict[Slot, Doubles]:
    """The gradient per case of each array that a layer owns, over all its uses."""
    owners = _owners(session.net)
    totals: dict[Slot, Any] = dict.fromkeys(owners.values(), 0.0)
    cases = batch.cases if session.net.passes == 1 else 1  # the engine gives the gradients of one pass
    for first in range(0, batch.cases, cases):
        result = session.run(batch.select(slice(first, first + cases)), Purpose(False, "gradients"))
        for use, gradient in result.gradients.items():
            totals[owners[use]] += gradient.astype(np.float64) / batch.cases
    return totals


def _owners(net: Net) -> dict[Slot, Slot]:
    owners = {}
    for name, layer in net.trainable.items():
        for index, (owner, position) in enumerate(layer.owners):
            owners[Slot(name, "weights", index)] = Slot(owner.name, "weights", position)
        if layer.use_bias:
            owners[Slot(name, "biases")] = Slot(name, "biases")
    return owners


class _Objective:
    """The objective in float64. Values are only ever lowered, since a relu at exactly 0 has its slope from below."""

    def __init__(self, net: Net, layers: State, batch: Checked) -> None:
        self._net = net
        self._matrices = [as_floats(matrix) for matrix in batch]
        self._state = arrange_state(net, dict(_in_float64(net, layers)))

    def compare(self, slot: Slot, gradient: Doubles) -> Comparison:
        tried = []
        for step in STEPS:
            random, analytic, numeric = np.random.default_rng(0), [], []
            for _ in range(DIRECTIONS):
                rises = random.integers(2, size=gradient.shape, dtype=bool)
                analytic.append(np.where(rises, gradient, -gradient).sum())
                numeric.append(np.mean(self._lowered(slot, ~rises, step) - self._lowered(slot, rises, step)) / step)
            tried.append(Comparison(np.array(analytic), np.array(numeric), step))
            if tried[-1].passed:
                break
        return min(tried, key=lambda comparison: comparison.error)

    def corner(self, slot: Slot, step: float) -> Doubles:
        slopes, unmoved = np.empty(self._array(slot)[CORNER].shape), self._per_case()
        for place in np.ndindex(slopes.shape):
            slopes[place] = np.mean(unmoved - self._lowered(slot, place, step)) / step
        return slopes

    def _lowered(self, slot: Slot, places: Any, step: float) -> Any:
        array = self._array(slot)
        values = np.copy(array[places])
        array[places] -= step
        objective = self._per_case()
        array[places] = values
        return objective

    def _per_case(self) -> Any:
        builder = Float64Builder(self._state, self._matrices)
        with np.errstate(all="ignore"):
            self._net.emit(cast(Builder, builder))
        return builder.objective

    def _array(self, slot: Slot) -> Any:
        return get_array(self._state, slot)


def _in_float64(net: Net, layers: State) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, layer in net.trainable.items():
        arrays = {key: [matrix.astype(np.float64) for matrix in layers[name][key]] for key in PER_INPUT}
        yield name, arrays | {key: layers[name][key].astype(np.float64) for key in single_arrays(layer)}
