"""Chooses how each convolution is computed. The choice follows from shapes, never from timing, so runs repeat."""

import itertools
import math
from dataclasses import replace

from gpumodel.plan.graph import Op
from gpumodel.plan.target import Method, Target

# By the filter's side, the sides of the squares of outputs that Winograd's method can give.
WINOGRAD_SQUARES = {3: (2, 4, 5), 5: (4,)}
# Costs are counted in multiply-adds of one lane, which takes an fp32 value or a pair of bf16 ones. They were fitted to
# timings on Zen 5. A pixel's is for transforming one value to or from a point, by whether the points are rounded.
PIXEL_COSTS = {False: 20, True: 15}
# Moving a value of a patch counts beside few products in pairs. Thinner layers gain nothing from Winograd's method.
PATCH_COST, PATCH_WIDTH = 4, 16
WEIGHT_COST = 20  # for making a lane's weights ready, or for fetching them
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
    return math.prod(math.ceil(op.args[axis]["count"] / op.args["square"]) for axis in ("rows", "columns"))


def winograd_points(op: Op) -> int:
    """A large square needs one more along each axis, if they are to bear rounding."""
    square = op.args["square"]
    return int(square + op.args["rows"]["size"] - 1 + (op.args["rounds_points"] and square > 2)) ** 2


def computed_flops_per_case(op: Op) -> int:
    """Those that the op's method really multiplies and adds, without Winograd's transforms."""
    if op.args.get("method") != "winograd":
        return flops_per_case(op)
    return int(2 * winograd_points(op) * winograd_squares(op) * op.args["channels"] * op.args["filters"])


def _suits_winograd(op: Op) -> bool:
    rows, columns, bias = op.args["rows"], op.args["columns"], op.reads.get("bias")
    return (
        not op.args["local"]
        and op.args["groups"] == rows["stride"] == columns["stride"] == rows["dilation"] == columns["dilation"] == 1
        and rows["size"] == columns["size"] in (3, 5)
        and (bias is None or bias.size == op.args["filters"])
    )


def _winograd_cost(op: Op, cases: int) -> float:
    channels, filters = op.args["channels"], op.args["filters"]
    products = channels * filters / (2 if op.args["rounds_points"] else 1)
    per_square = products + PIXEL_COSTS[op.args["rounds_points"]] * (max(channels, 8) + max(filters, 8))
    return float(winograd_points(op) * (cases * winograd_squares(op) * per_square + WEIGHT_COST * products))


def _patches_cost(op: Op, cases: int, in_pairs: bool) -> float:
    patches, weights = cases * modules(op), op.reads["w"].size
    is_wide = min(op.args["channels"], op.args["filters"]) >= PATCH_WIDTH
    moved = patches * weights / op.args["filters"] if in_pairs and is_wide else 0
    return float((patches + WEIGHT_COST) * weights / (2 if in_pairs else 1) + PATCH_COST * moved)


def _cheapest_winograd(op: Op, cases: int, in_pairs: bool) -> Op:
    choices = itertools.product(WINOGRAD_SQUARES[op.args["rows"]["size"]], (False, True) if in_pairs else (False,))
    ops = (replace(op, args=op.args | {"square": square, "rounds_points": rounds}) for square, rounds in choices)
    return min(ops, key=lambda op: _winograd_cost(op, cases))


def _suits_cudnn(op: Op, target: Target) -> bool:
    """An fc layer is one matrix product. And cuDNN gives no fp32 activations from 16-bit factors."""
    one_pixel = all(op.args[axis][key] == 1 for axis in ("rows", "columns") for key in ("extent", "size", "count"))
    return not one_pixel and op.tensors["x"].type == op.tensors["y"].type == target.precision


def choose_method(op: Op, target: Target, cases: int) -> None:
    """Adds the choice to a forward op's arguments; its gradients follow it."""
    op.args["method"] = _direct_method(op, target)
    # Winograd saves less than matrix units do.
    outdone = op.args["method"] == "library" and target.matrix_units
    if target.device == "cuda" or target.method in ("patches", "library") or outdone or not _suits_winograd(op):
        return
    in_pairs = target.own_bf16 and target.precision == "bf16"
    best = _cheapest_winograd(op, cases, in_pairs)
    if target.method or _winograd_cost(best, cases) < _patches_cost(op, cases, in_pairs):
        op.args |= best.args | {"method": "winograd"}


def _direct_method(op: Op, target: Target) -> Method:
    if not target.uses_library or op.args["local"]:
        return "patches"
    if target.device == "cuda":
        suits = _suits_cudnn(op, target)
    elif modules(op) == 1:
        suits = bool(target.method) or op.reads["w"].size >= LIBRARY_WEIGHTS
    else:
        suits = bool(target.method) or op.args["channels"] // op.args["groups"] >= LIBRARY_CHANNELS
    return "library" if suits else "patches"
