"""Run by mpirun: each rank holds engines that work together against one that works alone.

python -m tests.engine.among_ranks REPORT [EMULATOR]
"""

import json
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np
from mpi4py import MPI

from gpumodel.engine import TEST, TRAIN, Device, DeviceSettings, Engine, device, target_for
from gpumodel.engine.library import ffi
from gpumodel.plan import Purpose, reductions
from gpumodel.plan.loss_scale import LossScale
from tests.engine.placed_nets import NETS
from tests.helpers.backends import GRADIENTS, PLAIN, Backend, arrays_of, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close, assert_costs_close, assert_same_bits
from tests.helpers.trainings import MINI, batch

WORLD = MPI.COMM_WORLD
# The last minibatches are short, and the very last is shorter than there are ranks.
BATCHES = [batch(MINI + 7, seed=1), batch(2 * MINI + 1, seed=2)]


def joint_engine(backend, net, share_norm=True, state=None, loss_scale=None):
    opened = Device(backend.device, DeviceSettings(threads=backend.threads, plain=backend.plain), WORLD)
    target = target_for(opened, backend.precision, share_norm=share_norm)
    return Engine(opened, net, state or busy_state(net), target, MINI, 1, loss_scale)


def own_part(engine, matrices, purpose, order):
    """What the rank has not asked for must not be read."""
    blanks = [np.full_like(matrix, np.nan) for matrix in matrices]
    for index, (blank, matrix) in enumerate(zip(blanks, matrices, strict=True)):
        cases = engine.own_cases(order, purpose, index)
        blank[:, cases] = matrix[:, cases]
    return blanks


def observe(engine, net):
    seen = []
    for purpose in TRAIN, TEST, Purpose(training=True, features=("b", "data")), GRADIENTS:
        for matrices in BATCHES:
            order = np.random.default_rng(0).permutation(matrices[0].shape[1])
            result = run(engine, own_part(engine, matrices, purpose, order), purpose, order=order, progress=0.3)
            seen += [part for part in (result.costs, result.features, result.gradients) if part]
    return [*seen, arrays_of(state_of(engine, net))]


def same_as_one_rank(backend, net):
    together, alone = observe(joint_engine(backend, net), net), observe(backend.engine(net, busy_state(net), MINI), net)
    for got, expected in zip(together, alone, strict=True):
        compare = assert_costs_close if "cost" in expected else assert_close
        compare(got, expected, 2e-4 if backend.precision == "fp32" else 0.03, backend.precision)
    assert_same_bits(together[-1], WORLD.bcast(together[-1]))


def own_statistics(backend):
    """Each rank normalises by its own cases, but the running statistics are of all."""
    net = NETS["batchnorm"]
    engines = joint_engine(backend, net, share_norm=False), backend.engine(net, busy_state(net), MINI)
    costs = [run(engine, batch(MINI - 1)).costs["cost"][0] for engine in engines]
    together, alone = (state_of(engine, net) for engine in engines)
    assert_same_bits(arrays_of(together), WORLD.bcast(arrays_of(together)))
    assert_close(*({key: state["b"][key] for key in net.layers["b"].statistics} for state in (together, alone)), 1e-5)
    assert 1e-4 < abs(costs[0] / costs[1] - 1) < 0.5


def interrupted_by_one(backend):
    """All stop after the same step, and go on from it to the same bits."""
    net, matrices = NETS["split"], batch(300 * MINI)
    stopped, undisturbed = joint_engine(backend, net), joint_engine(backend, net)
    stopped.start_batch(matrices, TRAIN)
    if WORLD.rank == WORLD.size - 1:
        stopped.interrupt()
    steps = stopped.finish_batch().steps
    assert set(WORLD.allgather(steps)) == {steps}
    assert steps < 300 * net.passes
    run(stopped, matrices, skip_steps=steps)
    run(undisturbed, matrices)
    assert_same_bits(*(arrays_of(state_of(engine, net)) for engine in (stopped, undisturbed)))


def overflows_in_fp16(backend):
    """An overflow on any rank skips the step on all."""
    net, backend = NETS["split"], backend.but(precision="fp16", plain=backend.device == "cpu")
    engine = joint_engine(backend, net, loss_scale=LossScale(2.0**24))
    run(engine, batch(20 * MINI))
    assert set(WORLD.allgather(engine.loss_scale)) == {engine.loss_scale} and engine.loss_scale.scale < 2**20
    assert_same_bits(arrays := arrays_of(state_of(engine, net)), WORLD.bcast(arrays))
    assert not np.array_equal(arrays["a.weights[0]"], arrays_of(busy_state(net))["a.weights[0]"])


def checks(kind):
    usual = Backend(kind, threads=1)
    found = {name: partial(same_as_one_rank, usual, net) for name, net in NETS.items()}
    for backend in PLAIN.but(device=kind), usual.but(precision="bf16"), usual.but(threads=2):
        found |= {
            f"{name} {backend}": partial(same_as_one_rank, backend, NETS[name]) for name in ("split", "batchnorm")
        }
    return found | {
        check.__name__: partial(check, usual) for check in (own_statistics, interrupted_by_one, overflows_in_fp16)
    }


def main(report, emulator=None):
    if emulator:
        library = ffi().dlopen(emulator)
        device.load_library = lambda _: library
    reductions.BUCKET_BYTES = 2000  # so that these small nets fill several
    passed = []
    for name, check in checks("cuda" if emulator else "cpu").items():
        try:
            check()
        except Exception:  # the others would wait for this rank
            print(f"{name}, at rank {WORLD.rank}: {traceback.format_exc()}", file=sys.stderr, flush=True)
            WORLD.Abort(1)
        passed.append(name)
    if WORLD.rank == 0:
        Path(report).write_text(json.dumps(passed))


if __name__ == "__main__":
    main(*sys.argv[1:])
