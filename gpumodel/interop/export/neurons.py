"""The builder's element-wise functions."""

from collections.abc import Callable

from gpumodel.interop.export.ops import Ops, Tensor

SOFTRELU_LINEAR_ABOVE = 4.0
LAB_LINEAR_BELOW = 0.0088564517


def affine(ops: Ops, x: Tensor, factor: float, term: float = 0.0) -> Tensor:
    x = x if factor == 1 else ops.apply("Mul", x, factor)
    return x if term == 0 else ops.apply("Add", x, term)


def _tanh(ops: Ops, x: Tensor, a: float, b: float) -> Tensor:
    return affine(ops, ops.apply("Tanh", affine(ops, x, b)), a)


def _softrelu(ops: Ops, x: Tensor) -> Tensor:
    soft = ops.apply("Log", ops.apply("Add", ops.apply("Exp", ops.apply("Min", x, SOFTRELU_LINEAR_ABOVE)), 1.0))
    return ops.apply("Where", ops.apply("Greater", x, SOFTRELU_LINEAR_ABOVE), x, soft)


def _lab(ops: Ops, x: Tensor) -> Tensor:
    root = ops.apply("Pow", ops.apply("Max", x, LAB_LINEAR_BELOW), 0.3333)
    return ops.apply("Where", ops.apply("Greater", x, LAB_LINEAR_BELOW), root, affine(ops, x, 7.787037, 0.13793103))


NEURONS: dict[str, Callable[[Ops, Tensor, float, float, float], Tensor]] = {
    "ident": lambda ops, x, a, b, c: x,
    "logistic": lambda ops, x, a, b, c: ops.apply("Sigmoid", x),
    "relu": lambda ops, x, a, b, c: ops.apply("Relu", x),
    "lrelu": lambda ops, x, a, b, c: ops.apply("Where", ops.apply("Greater", x, 0.0), x, affine(ops, x, a)),
    "gelu": lambda ops, x, a, b, c: ops.gelu(x),
    "silu": lambda ops, x, a, b, c: ops.apply("Mul", x, ops.apply("Sigmoid", x)),
    "brelu": lambda ops, x, a, b, c: ops.apply("Min", ops.apply("Relu", x), a),
    "softrelu": lambda ops, x, a, b, c: _softrelu(ops, x),
    "drelu": lambda ops, x, a, b, c: ops.apply("Sub", x, _tanh(ops, x, a, 1 / a)),
    "abs": lambda ops, x, a, b, c: ops.apply("Abs", x),
    "square": lambda ops, x, a, b, c: ops.apply("Mul", x, x),
    "sqrt": lambda ops, x, a, b, c: ops.apply("Sqrt", x),
    "log": lambda ops, x, a, b, c: ops.apply("Log", affine(ops, x, 1, a)),
    "tanh": lambda ops, x, a, b, c: _tanh(ops, x, a, b),
    "linear": lambda ops, x, a, b, c: affine(ops, x, a, b),
    "power": lambda ops, x, a, b, c: ops.apply("Pow", affine(ops, x, b, a), c),
    "lab": lambda ops, x, a, b, c: affine(ops, _lab(ops, x), 1, a),
}
