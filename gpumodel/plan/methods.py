"""Chooses how each convolution is computed. The choice follows from shapes, never from timing, so runs repeat."""

import math

from gpumodel.plan.graph import Op
from gpumodel.plan.target import Method, Target

WINOGRAD_OUTPUTS = 4  # the side of the square of outputs that one transform gives
# What transforming one value costs, in multiply-adds.
WINOGRAD_PIXEL_COST = 20
WINOGRAD_WEIGHT_COST = 40
# A product with fewer weights than this is better done tile by tile than by a call to the library.
LIBRARY_WEIGHTS = 1 << 20
# Fewer channels than this do not fill the library's bf16 instructions.
LIBRARY_CHANNELS = 16


def is_product(op: Op) -> bool:
    return op.kind in ("conv", "conv_grad_input", "conv_grad_weights")


def modules(op: Op) -> int:
    return int(op.args["rows"]["count"] * op.args["columns"]["count"])


def flops_per_case(op: Op) -> int:
    """As if a product were computed term by term, whatever its method."""
    return 2 * op.tensors["w"].size * (1 if op.args["local"] else modules(op)) if is_product(op) else 0


def winograd_squares(op: Op) -> int:
    return math.prod(math.ceil(op.args[axis]["count"] / WINOGRAD_OUTPUTS) for axis in ("rows", "columns"))


def winograd_points(op: Op) -> int:
    return int(WINOGRAD_OUTPUTS + op.args["rows"]["size"] - 1) ** 2


def _suits_winograd(op: Op) -> bool:
    rows, columns, bias = op.args["rows"], op.args["columns"], op.reads.get("bias")
    return (
        not op.args["local"]
        and op.args["groups"] == rows["stride"] == columns["stride"] == rows["dilation"] == columns["dilation"] == 1
        and rows["size"] == columns["size"] in (3, 5)
        and (bias is None or bias.size == op.args["filters"])
    )


def _winograd_pays(op: Op, cases: int) -> bool:
    channels, filters = op.args["channels"], op.args["filters"]
    per_square = channels * filters + WINOGRAD_PIXEL_COST * (max(channels, 8) + max(filters, 8))
    per_point = cases * winograd_squares(op) * per_square + WINOGRAD_WEIGHT_COST * channels * filters
    return bool(winograd_points(op) * per_point < cases * modules(op) * op.reads["w"].size)


def _suits_cudnn(op: Op, target: Target) -> bool:
    """An fc layer is one matrix product. And cuDNN gives no fp32 activations from 16-bit factors."""
    one_pixel = all(op.args[axis][key] == 1 for axis in ("rows", "columns") for key in ("extent", "size", "count"))
    return not one_pixel and op.reads["x"].type == op.writes["y"].type == target.precision


def choose_method(op: Op, target: Target, cases: int) -> Method:
    """For a forward op; its gradients follow it."""
    library = target.uses_library and not op.args["local"]
    if target.device == "cuda":
        return "library" if library and _suits_cudnn(op, target) else "patches"
    if target.method:
        suits = {"library": library, "winograd": _suits_winograd(op), "patches": True}
        return target.method if suits[target.method] else "patches"
    # Winograd saves more than bf16 vector instructions do, but less than matrix units.
    if _suits_winograd(op) and _winograd_pays(op, cases) and not (library and target.matrix_units):
        return "winograd"
    if modules(op) == 1:
        return "library" if library and op.reads["w"].size >= LIBRARY_WEIGHTS else "patches"
    return "library" if library and op.args["channels"] // op.args["groups"] >= LIBRARY_CHANNELS else "patches"
