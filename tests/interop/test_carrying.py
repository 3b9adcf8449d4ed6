"""A sequence in two pieces, with the state carried between them, gives what it gives whole."""

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN
from gpumodel.inference.head import needed_for
from gpumodel.interop.export import Destination, Exportable, Input
from gpumodel.interop.export.model import state_inputs
from gpumodel.net import DataSpec, Shape
from gpumodel.net.builder import Slot
from tests.helpers.backends import GRADIENTS, PLAIN, Backend, each, features, run
from tests.helpers.cases import busy_state
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.numpy_builder import forward
from tests.helpers.runtimes import FILES, each_format, load, require

STEPS, WIDTH, UNITS = 3, 2, 5
PIECE = STEPS * WIDTH
SEQUENCES = np.random.default_rng(0).standard_normal((2 * PIECE, 4)).astype(np.float32)
CONTINUES = np.array([[1, 0, 1, 1]], np.float32)
PIECES = [SEQUENCES[:PIECE], np.ones_like(CONTINUES)], [SEQUENCES[PIECE:], CONTINUES]


def lstm(steps, carrying=False, units=UNITS):
    layers = "[flag] type=data dataIdx=1 [x] inputs=data,flag" if carrying else "[x] inputs=data"
    keys = f"type=lstm steps={steps} outputs={units} initW=0.5"
    unmoving = f"{RATES} [x] epsW=1e-20 epsB=1e-20"
    return net_from(around(f"{layers} {keys}"), unmoving, DataSpec({0: steps * WIDTH, 1: 1}))


NET = lstm(STEPS, carrying=True)
STATE = busy_state(NET)
WHOLE = forward(lstm(2 * STEPS), STATE, [SEQUENCES])["x"]
FIRST, AFRESH = (forward(lstm(STEPS), STATE, piece)["x"] for piece in PIECES)
SECOND = np.where(CONTINUES.T, WHOLE, AFRESH)


def test_the_first_piece_matters():
    assert (abs(WHOLE - AFRESH).max(axis=1) > 0.01).all()


@each(PLAIN, Backend(), Backend("cuda"))
@pytest.mark.parametrize("training", [True, False])
def test_in_the_engine(backend, training):
    engine = backend.engine(NET, STATE, 4)
    run(engine, PIECES[0], TRAIN if training else TEST)
    run(engine, PIECES[1], TEST if training else TRAIN)  # into the other memory
    np.testing.assert_allclose(features(engine, PIECES[1], "x", training), SECOND, atol=1e-5)


@each(PLAIN, Backend(), Backend("cuda"))
def test_the_gradient_stops_at_the_start_of_a_piece(backend):
    pytest.importorskip("tensorflow")
    from tests.oracle import evaluate

    expected = evaluate(NET, STATE, PIECES[1], recalled=evaluate(NET, STATE, PIECES[0]).remembered)
    np.testing.assert_allclose(expected.outputs["x"], SECOND, atol=1e-9)
    engine = backend.engine(NET, STATE, 4)
    run(engine, PIECES[0], TRAIN)
    gradients = run(engine, PIECES[1], GRADIENTS).gradients
    for slot in Slot("x", "weights", 0), Slot("x", "biases"):
        np.testing.assert_allclose(gradients[slot], expected.gradients[slot], atol=1e-5)


def exported(net, state, path):
    inputs = {matrix: Input(f"matrix{matrix}", Shape(width)) for matrix, width in net.matrices.items()}
    Destination(path).write(Exportable(needed_for(net, "x"), state, inputs | state_inputs(net, ["x"]), {"x": "x"}))
    return path


@each_format
def test_in_an_export(kind, tmp_path):
    require(kind)
    model, state = load(exported(NET, STATE, tmp_path / FILES[kind])), np.zeros((4, 2 * UNITS), np.float32)
    for (values, flags), expected in zip(PIECES, (FIRST, SECOND), strict=True):
        outputs = model.run(matrix0=values.T.copy(), matrix1=flags.T.copy(), x_state=state)
        np.testing.assert_allclose(outputs["x"], expected, atol=1e-5)
        state = outputs["x_state_next"]
    assert model.description["outputs"]["x_state_next"]["shape"] == [None, 2 * UNITS]


@each_format
def test_an_export_does_not_hold_the_weights_for_each_step(kind, tmp_path):
    require(kind)
    net = lstm(8, units=256)
    state = busy_state(net)
    path = exported(net, state, tmp_path / FILES[kind])
    assert (path / "saved_model.pb" if path.is_dir() else path).stat().st_size < 3 * state["x"]["weights"][0].nbytes
