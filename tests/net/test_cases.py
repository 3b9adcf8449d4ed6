"""Every row of the table in the engine, against its own primitives in float64. This needs no TensorFlow lowering."""

import numpy as np
import pytest

from gpumodel.net.float64 import Float64Builder
from gpumodel.net.layer import LAYER_TYPES
from gpumodel.plan import Purpose
from tests.helpers.backends import PLAIN, run
from tests.helpers.cases import CASES, busy_state
from tests.helpers.compare import assert_close
from tests.helpers.numpy_builder import forward

MINI, STEP = 3, 1e-6


def test_every_layer_type_has_a_row():
    assert {kind for case in CASES.values() for kind in case.types if ".py:" not in kind} == set(LAYER_TYPES)


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    case = CASES[name]
    net, matrices = case.net(), case.matrices(MINI)
    state = busy_state(net)
    expected = forward(net, state, matrices)
    result = run(PLAIN.engine(net, state, MINI), matrices, Purpose(training=False, features=tuple(expected)))
    assert_close(result.features, expected, 3e-5)
    if case.formula:
        np.testing.assert_allclose(expected["x"], case.formula(*map(expected.get, net.layers["x"].inputs)), atol=1e-9)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.exact_gradient])
def test_gradients_agree_with_finite_differences(name):
    """Each array is moved in a random direction."""
    net, matrices = CASES[name].net(), CASES[name].matrices(MINI)
    state, random = busy_state(net), np.random.default_rng(0)
    gradients = run(PLAIN.engine(net, state, MINI), matrices, Purpose(training=False, backward="gradients")).gradients

    def objective(slot, change):
        moved = {name: state[name] | {"weights": list(state[name]["weights"])} for name in net.trainable}
        holder, key = (moved[slot.layer], slot.key) if slot.index is None else (moved[slot.layer][slot.key], slot.index)
        holder[key] = holder[key] + change
        net.emit(builder := Float64Builder(moved, matrices))
        return np.sum(builder.objective)

    assert gradients
    for slot, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        slope = (objective(slot, STEP * direction) - objective(slot, -STEP * direction)) / (2 * STEP)
        tolerance = 1e-4 * np.linalg.norm(gradient) + 1e-6 * max(map(np.linalg.norm, gradients.values()))
        assert np.vdot(gradient, direction) == pytest.approx(slope, abs=float(tolerance)), slot
