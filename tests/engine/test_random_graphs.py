"""No optimisation changes what a net learns."""

import pytest

from tests.helpers.backends import PLAIN, VECTORS, arrays_of, each_device, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close, assert_same_bits
from tests.helpers.random_nets import FROM_THE_TABLE, random_net

SEEDS = range(40)
MINI, CASES = 5, 18


def trained(backend, net, matrices):
    engine = backend.engine(net, busy_state(net), MINI)
    run(engine, matrices)
    return arrays_of(state_of(engine, net))


def momenta(arrays):
    """They are made of gradients alone, so an error shows in them at full size."""
    return {name: array for name, array in arrays.items() if "Inc" in name}


def test_the_graphs_hold_every_layer_type():
    pytest.importorskip("tensorflow")
    from tests.oracle import LOWERINGS

    found = {layer.type for seed in SEEDS for layer in random_net(seed, 1)[0].layers.values()}
    assert found == {*LOWERINGS, *(keys.split()[0] for keys in FROM_THE_TABLE)}


@each_device
@pytest.mark.parametrize("seed", SEEDS)
def test_optimisations_change_no_weight(seed, backend):
    net, matrices = random_net(seed, CASES)
    expected = trained(PLAIN.but(fuse=False, reuse_memory=False), net, matrices)
    assert_same_bits(trained(PLAIN, net, matrices), expected)

    backend = backend.but(threads=1 + seed % 3, vectors=VECTORS[seed % len(VECTORS)])
    for variant in backend, backend.but(tiles=False), backend.but(fuse=False):
        got = trained(variant, net, matrices)
        assert_close(got, expected, 1e-4, context=f"with {variant}")
        assert_close(momenta(got), momenta(expected), 5e-4, context=f"with {variant}")

    for variant in backend, backend.but(precision="bf16"):
        assert_same_bits(trained(variant, net, matrices), trained(variant.but(reuse_memory=False), net, matrices))
