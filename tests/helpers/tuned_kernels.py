"""Holds tuned kernels against the plain ones."""

import functools
import re

import numpy as np

from gpumodel.net import Shape
from gpumodel.plan import Purpose
from tests.helpers.backends import GRADIENTS, PLAIN, arrays_of, run
from tests.helpers.cases import Case, busy_state, conv
from tests.helpers.compare import assert_close

MINI = 7
PRECISIONS = "fp32", "bf16"
# In 16 bits, another order of summing can move a rounding; fp16 has three more bits than bf16. The CPU knows no TF32,
# so there every factor differs, by up to 2^-10, which cancellation in a minibatch of one case magnifies.
TOLERANCES = {"fp32": 5e-5, "bf16": 0.01, "fp16": 0.002, "tf32": 0.02}
WINOGRAD_TOLERANCE = 2e-4  # its transforms magnify rounding errors, and cuDNN too chooses it for some fp32 layers
# A rounding that the CPU does not make tips a few values over a ReLU's kink, which changes their whole gradient.
TIPPED_TOLERANCE = 0.1
ALL_BITS, BF16_BITS = 0xFFFFFFFF, 0xFFFF0000


def observe(backend, net, state, batches, mini):
    """One program runs all the batches, so what one leaves in the kernels' memory must not show in the next."""
    engine = backend.engine(net, state, mini)
    purpose = Purpose(True, "gradients", features=net.layers["out"].inputs if "out" in net.layers else ())
    results = [run(engine, matrices, purpose) for matrices in batches]
    return [part for result in results for part in (result.features, result.costs, result.gradients) if part]


@functools.lru_cache(maxsize=len(PRECISIONS))
def reference(case, precision, mini, bias_mask):
    net = case.net()
    layers = busy_state(net)
    for name, array in arrays_of(layers).items():
        if ".biases[" in name:
            array.view(np.uint32)[...] &= bias_mask
    # A whole minibatch, a short last one, and a single case.
    arguments = net, layers, [case.matrices(cases, seed=1) for cases in (mini, mini + 3, 1)], mini
    return arguments, observe(PLAIN.but(precision=precision), *arguments)


def check(case, backend, mini=MINI):
    def compare(tolerance, bias_mask=ALL_BITS):
        arguments, expected = reference(case, backend.precision, mini, bias_mask)
        unrounded = reference(case, "fp32", mini, bias_mask)[1]
        for got, wanted, exact in zip(observe(backend, *arguments), expected, unrounded, strict=True):
            assert_close(got, wanted, tolerance, backend.precision, f"with {backend}", exact)

    tolerance = TOLERANCES[backend.precision]
    on_cudnn = backend.device == "cuda" and backend.method != "patches" and "type=conv" in case.layers
    if backend.precision == "fp32":
        compare(WINOGRAD_TOLERANCE if backend.method == "winograd" or on_cudnn else tolerance)
    elif backend.precision == "tf32":
        compare(TIPPED_TOLERANCE if "relu" in case.layers else tolerance)
    elif backend.method == "winograd":  # it may round the transformed factors, which nearly doubles the error
        # On a lone pixel, where the planner never chooses it, the weights that meet only padding add their rounding.
        compare(TIPPED_TOLERANCE if "relu" in case.layers else (4 if case.image.pixels == 1 else 2) * tolerance)
    elif not on_cudnn or "mma" in (forward := kernels(backend, case, mini).get("conv", "")):
        compare(tolerance)
    elif re.match("cuDNN.*finish", forward):
        # cuDNN rounds the sum before we add the bias. Only without one is that the CPU's single rounding.
        compare(tolerance, bias_mask=0)
        compare(TIPPED_TOLERANCE)
    else:
        # cuDNN takes its bias in 16 bits, so it gets one that loses nothing by that.
        compare(tolerance, BF16_BITS)


def kernels(backend, case, mini=MINI):
    """The names of the kernels that run the layer x, by the op's kind."""
    net = case.net()
    engine = backend.engine(net, busy_state(net), mini)
    ops = zip(engine.plan(GRADIENTS).ops, engine.timings(GRADIENTS), strict=True)
    return {op.kind: name for op, (name, _) in ops if op.layer == "x" and op.kind != "store"}


PRODUCTS = "conv", "conv_grad_input", "conv_grad_weights"


def random_window_case(seed):
    random = np.random.default_rng(seed)

    def pick(*values):
        return values[random.integers(len(values))]

    size, groups = pick(1, 2, 3, 3, 3, 4, 5, 5), pick(1, 1, 1, 2, 3)
    image = groups * pick(1, 3, 4, 5, 8, 16, 17, 33), *(int(side) for side in random.integers(size, 14, size=2))
    if seed % 4:
        keys = f"filters={pick(1, 3, 8, 15, 16, 17, 33, 65)} groups={groups} filterSize={size}"
        keys += f" stride={pick(1, 1, 1, 2, 3)} padding={pick(0, 0, 1, 2, 5)}"
        return conv(image, keys, "local" if seed % 4 == 1 and image[0] < 16 else "conv")
    keys = f"pool={pick('max', 'avg')} sizeX={size} stride={random.integers(size) + 1} start={-random.integers(size)}"
    return Case(f"[x] type=pool inputs=in {keys}", image=Shape(*image))
