"""Records the weight layers. All are one op, `conv`: an fc layer has a single pixel, and its parts are groups."""

from collections.abc import Sequence

import numpy as np

from gpumodel.net.builder import AxisMap, Dense, Filters, Parameter, Shape, TransposedFilters, Windows
from gpumodel.plan.graph import Op, Tensor, sliding
from gpumodel.plan.sparse import axis_map_op
from gpumodel.plan.state import Layout, State
from gpumodel.plan.tape import PLANAR, Recorded, Tape, interleaving

ONE_PLACE = sliding(Windows(size=1, stride=1, start=0, count=1), extent=1)


def record_linear(
    tape: Tape, state: State, terms: Sequence[Dense | Filters], bias: Parameter | None, bias_per_filter: bool
) -> Recorded:
    first = terms[0]
    if isinstance(first, Dense):
        shape = Shape(first.outputs)
    else:
        shape = Shape(first.filters, first.rows.count, first.columns.count)
    extra = {}
    if bias:
        layout = Layout((shape.channels, 1 if bias_per_filter else shape.pixels), (1, 0))
        extra["bias"] = tape.use(state.parameter(bias, layout), bias)

    total = _record_term(tape, state, first, extra)
    for term in terms[1:]:
        addends = {"a": total, "b": _record_term(tape, state, term, {})}
        total = tape.add("combine", shape.size, addends, kind="sum", alpha=1.0, beta=1.0)
    return Recorded(shape, total, interleaving(shape))


def _record_term(tape: Tape, state: State, term: Dense | Filters, extra: dict[str, Tensor]) -> Tensor:
    if isinstance(term, Dense):
        return _record_dense(tape, state, term, extra)
    return _record_filters(tape, state, term, extra)


def _record_dense(tape: Tape, state: State, term: Dense, extra: dict[str, Tensor]) -> Tensor:
    inputs, outputs = term.input.shape.size, term.outputs // term.parts
    if term.parts == 1:  # the weights follow the input's layout, so that it need not be reordered
        (x,), channels = tape.aligned([term.input])
        layout = Layout((channels, inputs // channels, outputs), (2, 1, 0))
    else:
        x = tape.laid_out(term.input, PLANAR)
        layout = Layout((term.parts, inputs // term.parts, outputs), (0, 2, 1))
    reads = {"x": x, "w": _weights(tape, state, term.weights, layout, term.parts, outputs), **extra}
    geometry = {"rows": ONE_PLACE, "columns": ONE_PLACE, "channels": inputs, "filters": term.outputs}
    return tape.add("conv", term.outputs, reads, **geometry, groups=term.parts, local=False)


def _record_filters(tape: Tape, state: State, term: Filters, extra: dict[str, Tensor]) -> Tensor:
    shape, modules = term.input.shape, term.rows.count * term.columns.count
    banks = modules if term.local else 1
    taps = term.rows.size * term.columns.size
    layout = Layout((banks, shape.channels // term.groups, taps, term.filters), (0, 3, 2, 1))
    weights = _weights(tape, state, term.weights, layout, 1, banks * term.filters)
    return tape.add(
        "conv",
        modules * term.filters,
        {"x": tape.image(term.input), "w": weights, **extra},
        rows=sliding(term.rows, shape.height),
        columns=sliding(term.columns, shape.width),
        channels=shape.channels,
        filters=term.filters,
        groups=term.groups,
        local=term.local,
    )


def record_transposed(tape: Tape, state: State, term: TransposedFilters) -> Tensor:
    """The op is a convolution's gradient, so it reads the role y and writes x."""
    shape, filters = term.output, term.input.shape.channels
    layout = Layout((1, shape.channels // term.groups, term.rows.size * term.columns.size, filters), (0, 3, 2, 1))
    reads = {"y": tape.image(term.input), "w": _weights(tape, state, term.weights, layout, 1, filters)}
    windows = {"rows": sliding(term.rows, shape.height), "columns": sliding(term.columns, shape.width)}
    args = {**windows, "channels": shape.channels, "filters": filters, "groups": term.groups, "local": False}
    tape.ops.append(Op("conv_grad_input", tape.layer, reads, {"x": (x := Tensor(shape.size))}, args))
    return x


def _weights(tape: Tape, state: State, use: Parameter, layout: Layout, parts: int, filters: int) -> Tensor:
    array = state.parameter(use, layout)
    if use.owner is None:
        array.parts, array.filters = parts, filters
    state.add_copies(array)
    weights = tape.use(array, use)
    if layout == array.layout:
        return weights
    # A borrower that cuts the matrix otherwise than its owner reads a permuted copy.
    permuted = Tensor(weights.size, weights.type, per_case=False)
    mapping = AxisMap(layout.size, np.arange(layout.size), layout.places_in(array.layout), np.ones(layout.size))
    tape.ops.append(axis_map_op(tape.layer, weights, permuted, mapping, outer=1, inner=1))
    return permuted
