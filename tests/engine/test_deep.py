import numpy as np

from gpumodel.net import DataSpec, initial_state
from tests.helpers.backends import each_device, run, state_of
from tests.helpers.net_files import around, net_from


def residual_chain(blocks):
    """Two layers a block."""
    layers = ["[s0] type=fc inputs=data outputs=4 initW=0.5"]
    for i in range(blocks):
        layers.append(f"[f{i}] type=fc inputs=s{i} outputs=4 initW=0.002 [s{i + 1}] type=eltsum inputs=s{i},f{i}")
    parameters = "[DEFAULT] epsW=1e-5 epsB=1e-5 momW=0 momB=0 coeff=1"
    return net_from(around(" ".join(layers), last=f"s{blocks}"), parameters, DataSpec({0: 3}))


@each_device
def test_a_net_of_2000_layers_trains(backend):
    net = residual_chain(1000)
    state, matrices = initial_state(net, 0), [np.ones((3, 4), np.float32)]
    engine = backend.but(threads=1).engine(net, state, 4)
    costs = [run(engine, matrices).costs["cost"][0] for _ in range(10)]
    assert costs == sorted(costs, reverse=True) and costs[-1] < 0.8 * costs[0]
    assert (state_of(engine, net)["s0"]["weights"][0] != state["s0"]["weights"][0]).all()
