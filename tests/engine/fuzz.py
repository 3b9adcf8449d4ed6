"""Damages valid programs and batches on their way to the library, which must run them or refuse them.

    python -m tests.engine.fuzz SECONDS [FIRST_SEED]

The one thing that the library takes on trust is the length of a buffer, so such counts are only ever lowered.
"""

import collections
import faulthandler
import functools
import itertools
import random
import sys
import time
from unittest import mock

import numpy as np

from gpumodel.engine import TRAIN, EngineError
from gpumodel.engine.library import ffi
from gpumodel.engine.marshal import ARGUMENTS_OF, batch_struct, program_struct
from providers.pixels import PixelBatch
from tests.helpers.backends import GRADIENTS, VECTORS, Backend, run
from tests.helpers.cases import busy_state
from tests.helpers.random_nets import IMAGE, random_net

MINI, CASES = 3, 5
LENGTHS = {"op_count", "stage_count", "constant_bytes", "feed_count", "output_count", "step_count", "rate_rows"}
LENGTHS |= {"rate_columns", "cases", "size", "dims", "images", "height", "width", "channels", "crops"}
EXTREMES = [-1, 0, 1, 2, 3, 5, 256, 2**15, 2**16 + 1, 2**28, -(2**28), 2**31 - 1, -(2**31), 2**44, 2**63 - 1]
FLOATS = [0.0, -1.0, 1e38, -1e38, 1e-40, float("inf"), float("nan")]


def numbers(struct):
    """Each number within a struct, as its holder and its field."""
    for name, field in ffi().typeof(struct).fields:
        if field.type.kind == "struct":
            yield from numbers(getattr(struct, name))
        elif field.type.kind == "primitive":
            yield struct, name


def other_value(dice, value, c_type):
    if c_type == "float":
        return dice.choice(FLOATS)
    near = [value + 1, value - 1, value + 2, value - 2, value * 2, value // 2, value + 256, value - 256]
    return int(ffi().cast(c_type, dice.choice(dice.choice([near, EXTREMES]))))


def change(dice, holder, name, lengths=()):
    value, c_type = getattr(holder, name), dict(ffi().typeof(holder).fields)[name].type.cname
    new = other_value(dice, value, c_type)
    setattr(holder, name, min(new, value) if name in lengths else new)


def change_item(dice, pointer, count):
    items = ffi().cast("int32_t *", pointer)
    if count > 0:
        index = dice.randrange(count)
        items[index] = other_value(dice, items[index], "int32_t")


def damaged_program(dice, plan, library, for_gpu):
    struct = program_struct(plan, library, for_gpu)
    program, ops = struct.pointer[0], plan.ops
    for _ in range(dice.choice([1, 1, 2, 4]) if ops else 0):
        index, choice = dice.randrange(len(ops)), dice.random()
        op, kind = program.ops[index], ops[index].kind
        args = getattr(op.args, ARGUMENTS_OF.get(kind, kind.partition("_grad")[0]))
        fields = list(numbers(args))
        # Most changes to a tensor are refused at once, so the other arguments get a larger share.
        measures = [pair for pair in fields if ffi().typeof(pair[0]).cname != "gm_tensor"]
        if choice < 0.7:
            change(dice, *dice.choice(measures if measures and choice < 0.45 else fields))
        elif choice < 0.76:
            change(dice, op, "kind")
        elif choice < 0.82:
            program.ops[index] = program.ops[dice.randrange(len(ops))]
        elif choice < 0.9:
            change(dice, *dice.choice(list(numbers(program.stages[dice.randrange(len(plan.stages))]))))
        elif choice < 0.95:
            change(dice, *dice.choice(list(numbers(program))), LENGTHS)
        else:
            change_item(dice, program.constants, len(plan.spaces.constants) // 4)
    return struct


def damaged_batch(dice, *arguments):
    struct = batch_struct(*arguments)
    batch = struct.pointer[0]
    if not batch.feed_count:  # it only makes the 16-bit copies of the weights
        return struct
    feed = batch.feeds[dice.randrange(batch.feed_count)]
    choice = dice.random()
    if choice < 0.5:
        holder = dice.choice([batch, feed, feed, batch.outputs[dice.randrange(batch.output_count)]])
        change(dice, *dice.choice(list(numbers(holder))), LENGTHS)
    elif choice < 0.75:
        change(dice, *dice.choice(list(numbers(batch.steps[dice.randrange(batch.step_count)]))))
    elif choice < 0.8:
        setattr(feed, dice.choice(["values", "pixels", "placements", "mean"]), ffi().NULL)
    elif choice < 0.9 and feed.placements:
        change_item(dice, feed.placements, 4 * CASES)
    else:
        change_item(dice, batch.order, CASES)
    return struct


@functools.lru_cache(maxsize=1)
def subject(seed):
    net, matrices = random_net(seed, CASES)
    generator = np.random.default_rng(seed)
    pixels = generator.integers(256, size=(2, IMAGE.height + 1, IMAGE.width + 1, IMAGE.channels), dtype=np.uint8)
    mean = np.zeros((IMAGE.height, IMAGE.width, IMAGE.channels), np.float32)
    images = PixelBatch(pixels, generator.integers(2, size=(CASES, 4), dtype=np.int32), mean, scale=0.01)
    return net, busy_state(net), [images if seed % 2 else matrices[0], *matrices[1:]]


def trial(seed, device="cpu"):
    """Says what was damaged, and whether it ran or was refused."""
    dice = random.Random(seed)
    net, state, matrices = subject(seed // 20)
    backend = Backend(
        device,
        plain=dice.random() < 0.2,
        vectors=dice.choice(VECTORS),
        threads=dice.choice([1, 1, 2]),
        precision=dice.choice(["fp32", "bf16"]),
        method=dice.choice(["patches", "winograd", "library"]),
        tiles=dice.random() < 0.7,
    )
    engine = backend.engine(net, state, MINI)
    if dice.random() < 0.8:
        part, patch = "program", ("gpumodel.engine.device.program_struct", functools.partial(damaged_program, dice))
    else:
        part, patch = "batch", ("gpumodel.engine.engine.batch_struct", functools.partial(damaged_batch, dice))
    try:
        with mock.patch(*patch), np.errstate(all="ignore"):
            run(engine, matrices, dice.choice([TRAIN, GRADIENTS]))
    except EngineError:
        return f"{part} refused"
    return f"{part} ran"


def main(seconds, first_seed=0):
    faulthandler.enable()
    outcomes, end = collections.Counter(), time.monotonic() + seconds
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first_seed)):
        print(f"seed {seed}", end="\r", flush=True)  # the last one printed is the one that crashed
        outcomes[trial(seed)] += 1
    print(f"{outcomes.total()} trials from seed {first_seed}, and no crash: {dict(outcomes)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
