"""The layers that draw. Statistical bounds are about five standard errors."""

import collections

import numpy as np
import pytest

from gpumodel.net import DataSpec, Shape
from gpumodel.plan import Position, Purpose
from gpumodel.plan.tape import Tape
from tests.engine.draws import patch_of, ramps
from tests.helpers.backends import PLAIN, VECTORS, Backend, each, each_device, each_kernel_set, features, run
from tests.helpers.net_files import RATES, around, net_from

WORD = 0xFFFFFFFF


def philox(counter, key):
    a, b, c, d = counter
    low, high = key
    for _ in range(10):
        (left_high, left_low), (right_high, right_low) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = right_high ^ b ^ low, right_low, left_high ^ d ^ high, left_low
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return a, b, c, d


def engine_for(backend, keys, size, mini, parameters="", seed=1):
    net = net_from(around(f"[x] inputs=data {keys}"), f"{RATES} [x] {parameters}", DataSpec({0: size}))
    return backend.engine(net, {}, mini, seed)


def drawn(engine, size, cases, value=1.0):
    return features(engine, [np.full((size, cases), value, np.float32)], "x", training=True)


# Philox 4x32-10's known answers, as published with Random123 (D. E. Shaw Research).
@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ([0] * 4, [0] * 2, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ([WORD] * 4, [WORD] * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_the_reference_gives_philoxs_known_answers(counter, key, answer):
    assert philox(counter, key) == answer


@each_kernel_set
@pytest.mark.parametrize(("seed", "position", "stream"), [(0, 0, 0), (0x299F31D0A4093822, 0x5A308D3FFFFFFFF, WORD)])
def test_masks_are_philoxs_bits(backend, seed, position, stream, monkeypatch):
    monkeypatch.setattr(Tape, "new_stream", lambda _: stream)
    size, cases = 531, 2
    engine = engine_for(backend, "type=dropout2", size, cases, "keep=0.375", seed)
    engine.position = Position(cases=position)
    for case, mask in enumerate(drawn(engine, size, cases), position):
        words = [philox([case & WORD, case >> 32, stream, i], [seed & WORD, seed >> 32]) for i in range(67)]
        halves = np.array(words, "<u4").view("<u2").ravel()[:size]
        assert mask.tolist() == (halves < 0.375 * 2**16).tolist()


@each_device
@pytest.mark.parametrize("keep", [0.03, 0.5, 0.9])
def test_dropout_keeps_its_share(backend, keep):
    y = drawn(engine_for(backend, "type=dropout", 403, 128, f"keep={keep}"), 403, 500)
    assert np.unique(y) == pytest.approx([0, 1 / keep])
    for axis, count in (None, y.size), (0, 500), (1, 403):
        assert np.abs((y != 0).mean(axis) - keep).max() < 5 * np.sqrt(keep * (1 - keep) / count)


@each_device
@pytest.mark.parametrize("x", [-1.0, 0.0, 6.0])
def test_nrelu_adds_normal_noise_of_the_logistics_variance(backend, x):
    y = drawn(engine_for(backend, "type=neuron neuron=nrelu", 400, 128), 400, 500, x)
    expected = np.maximum(0, x + np.random.default_rng(0).standard_normal(y.size) / np.sqrt(1 + np.exp(-x)))
    shares = [0.01, 0.2, 0.5, 0.8, 0.99]
    assert np.quantile(y, shares) == pytest.approx(np.quantile(expected, shares), abs=0.05)
    assert (y.mean(), y.var()) == pytest.approx((expected.mean(), expected.var()), rel=0.03, abs=1e-3)


@each_device
def test_rscale_draws_once_a_minibatch_and_favours_large_sizes(backend):
    image, target, steps = Shape(2, 12, 12), 8, 1500
    net = net_from(around("[x] type=rscale inputs=data maxScale=1.5"), data=DataSpec({0: image.size}, {0: image}))
    outputs = features(backend.engine(net, {}, 2), [ramps(image, 2 * steps)], "x", training=True)
    np.testing.assert_array_equal(outputs[::2], outputs[1::2])

    patches = [patch_of(output, 12, target) for output in outputs[::2]]
    sides = collections.Counter(side for side, *_ in patches)
    assert sorted(sides) == [8, 9, 10, 11, 12]
    for side, count in sides.items():
        expected = steps * (side - target + 1) ** 2 / 55
        assert abs(count - expected) < 5 * np.sqrt(expected)
    assert {(top, left) for side, _, top, left in patches if side == 10} == set(np.ndindex(3, 3))
    spacings = [step for side, step, *_ in patches if side == 10]
    assert np.quantile(spacings, [0, 0.5, 1]) == pytest.approx([12 / 11, (12 / 11 + 1.2) / 2, 1.2], abs=0.02)


@each(*(Backend(vectors=name, threads=n, tiles=n != 2) for name in VECTORS for n in (1, 2, 3)), Backend("cuda"))
@pytest.mark.parametrize("keys", ["type=dropout", "type=neuron neuron=nrelu"])
def test_draws_depend_on_neither_threads_nor_minibatch(backend, keys):
    size, cases = 2049, 19
    expected = drawn(engine_for(PLAIN, keys, size, cases), size, cases)
    for mini in 1, 16:
        np.testing.assert_allclose(drawn(engine_for(backend, keys, size, mini), size, cases), expected, atol=1e-5)


@each_device
def test_each_seed_layer_and_case_has_its_own_mask(backend):
    layers = "[a] type=dropout inputs=data [b] type=dropout inputs=data [x] type=eltsum inputs=a,b"
    net, matrices = net_from(around(layers), data=DataSpec({0: 1000})), [np.ones((1000, 2), np.float32)]
    masks = []
    for seed in 1, 2, 1 + 2**32:
        engine = backend.engine(net, {}, 2, seed)
        for _ in range(2):
            masks += [*np.concatenate([*run(engine, matrices, Purpose(True, "update", ("a", "b"))).features.values()])]
    assert np.abs(np.corrcoef(masks) - np.eye(24)).max() < 5 / np.sqrt(1000)
