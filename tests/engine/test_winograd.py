"""Each of Winograd's squares against the plain kernels, and the choice among them."""

import itertools

import pytest

from gpumodel.net import Shape
from gpumodel.plan import Target, methods
from gpumodel.plan.planner import Planner
from tests.helpers.backends import GRADIENTS, VECTORS, Backend
from tests.helpers.cases import Case, conv
from tests.helpers.tuned_kernels import PRECISIONS, check


def force(monkeypatch, square):
    """With rounded points, wherever they are on offer."""
    monkeypatch.setattr(
        methods, "_winograd_cost", lambda op, _: abs(op.args["square"] - square) - op.args["rounds_points"]
    )


@pytest.mark.parametrize(
    ("image", "filters", "padding"),
    [((3, 11, 7), 5, 1), ((33, 2, 5), 70, 2), ((32, 10, 5), 16, 1), ((259, 1, 3), 9, 1), ((2, 43, 41), 3, 0)],
    ids=["thin", "odd", "whole vectors", "several pieces", "several chunks"],
)
def test_squares(image, filters, padding, monkeypatch):
    # The cost is on the outputs themselves: in the usual head's two sums, cancellation would magnify their errors.
    costs = "[out] type=cost.sum2 inputs=x [rest] type=cost.sum2 inputs=scores"
    layer = f"[x] type=conv inputs=in initW=0.1 filters={filters} filterSize=3 padding={padding}"
    case = Case(f"{layer} {costs}", image=Shape(*image))
    for square, precision, vectors, tiles in itertools.product((2, 4, 5), PRECISIONS, VECTORS, (True, False)):
        force(monkeypatch, square)
        check(case, Backend(vectors=vectors, method="winograd", precision=precision, tiles=tiles), 3)


def choice(channels, side, cases, filters=None, **target):
    net = conv((channels, side, side), f"filters={filters or channels} filterSize=3 padding=1").net()
    ops = Planner(net, Target(**target), cases).plan(GRADIENTS).ops
    args = next(op.args for op in ops if op.kind == "conv" and op.layer == "x")
    return (args["square"], args["rounds_points"]) if args["method"] == "winograd" else None


def test_the_square_fits_the_image():
    assert [choice(128, side, 32) for side in (2, 4, 5, 8, 10)] == [(side, False) for side in (2, 4, 5, 4, 5)]


def test_points_are_rounded_only_where_bf16_is_multiplied():
    assert choice(128, 10, 32, precision="bf16", own_bf16=True) == (5, True)
    assert choice(128, 10, 32, precision="bf16") == choice(128, 10, 32, own_bf16=True) == (5, False)


def test_few_filters_do_not_pay_for_moving_the_patches_of_many_channels():
    assert choice(32, 40, 8, filters=16, precision="bf16", own_bf16=True) == (5, True)
    assert choice(32, 40, 8, filters=8, precision="bf16", own_bf16=True) is None


def test_one_small_picture_does_not_pay_for_transforming_the_weights():
    assert choice(128, 5, 1) is None
