"""The joins of thin conv layers and of local ones, whose kernels are in csrc/cuda/tensor_cores/."""

from collections.abc import Iterator, Sequence

from gpumodel.plan.graph import Op
from gpumodel.plan.joins import Flow

# The kernels have these limits too, and tests/cuda/test_tensor_cores.py holds the two together.
MOST_THIN_PAIRS = 64 * 64  # of a channel and a filter in one group
MOST_CROP_CHANNELS = 4
WIDE = 8  # they write so many channels at a time


def is_thin(op: Op) -> bool:
    """Of any of the three conv ops."""
    args, backward = op.args, op.kind == "conv_grad_input"
    channels, filters = args["channels"] // args["groups"], args["filters"] // args["groups"]
    if "f32" in (op.tensors["x"].type, op.tensors["y"].type) or filters % WIDE:
        return False
    if channels % WIDE and (backward or args["groups"] > 1 or args["columns"]["dilation"] > 1):
        return False
    multiplies_zeros = backward and args["rows"]["stride"] * args["columns"]["stride"] > 1
    is_light = args["method"] == "library" and channels * filters <= MOST_THIN_PAIRS and not multiplies_zeros
    return bool(args["local"] or is_light)


def weight_gradients_beside(op: Op, flow: Flow) -> list[Op]:
    """Those whose kernel gives this op's bias gradient for next to nothing."""
    if op.kind != "sum_rows":
        return []
    dy, biases = op.reads["x"], op.writes["y"].size
    products = (other for other in flow.read_by[dy] if other.kind == "conv_grad_weights" and other.reads["y"] is dy)
    return [x for x in products if is_thin(x) and biases == (dy.size if x.args["local"] else x.args["filters"])]


def _only_for_weights(pool_grad: Op, flow: Flow) -> list[Op]:
    """Its readers, if they are one weight gradient's kernel, as at a first layer. The bias gradient comes first."""
    readers = sorted(flow.read_by[pool_grad.writes["x"]], key=lambda op: op.kind != "sum_rows")
    match readers:
        case [product] if product in flow.readers_as(pool_grad, "conv_grad_weights", "y") and is_thin(product):
            return readers
        case [sums, product] if product in weight_gradients_beside(sums, flow):
            return readers
    return []


def _is_left_to_its_readers(pool_grad: Op, flow: Flow) -> bool:
    """Their kernels start from the pool's own gradient, and never write this one."""
    is_below_norm = any(op.kind in ("cross_norm_grad", "batch_norm_sums") for op in flow.read_by[pool_grad.writes["x"]])
    return is_below_norm or bool(_only_for_weights(pool_grad, flow))


def thin_layers(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    last = join[-1]
    if last.kind == "load" and last.args["channels"] <= MOST_CROP_CHANNELS:
        yield from (op for op in flow.readers_as(last, "conv", "x") if is_thin(op) and not op.args["local"])
    elif last.kind == "conv" and is_thin(last):
        if not flow.readers_as(last, "extremes", "x"):  # which take the moments in the same pass
            yield from flow.readers_as(last, "moments", "x")
    elif last.kind == "conv_grad_input" and is_thin(last):
        if not last.args["local"]:
            yield from (op for op in flow.readers_as(last, "pool_grad", "y") if not _is_left_to_its_readers(op, flow))
        yield from (op for op in flow.readers_as(last, "neuron_grad", "dy") if op.args["kind"] == "relu")
    elif last.kind == "pool_grad":
        yield from _only_for_weights(last, flow)[:1]
    else:
        yield from weight_gradients_beside(last, flow)
