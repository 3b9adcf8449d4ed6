"""Finds the neuron or the normalisation that some nodes compute, by running them.

Every exporter and opset spells GELU or a layer norm with other nodes, so the spelling is not looked at. The nodes are
run on probes, and their results are held against the formula of each layer that they might be.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from gpumodel.interop.onnx_import.graph import Graph, Node, Values
from gpumodel.interop.onnx_import.operators import ELEMENTWISE, MOVES, NORMS, REDUCTIONS, REORDERINGS
from gpumodel.interop.onnx_import.sketch import Draft, Places, Sketch, View, short
from gpumodel.net import Shape, float64, neurons

Doubles = NDArray[np.float64]
Found = tuple[str, tuple[float, ...]]  # a neuron and its parameters

MOST_NODES = 64  # in one formula
LARGEST_WINDOW = 15  # of a response norm
NEURON_TOLERANCE, NORM_TOLERANCE = 2e-6, 1e-4  # relative; GELU and its approximation differ by 1e-4
_IN_NORMS = ELEMENTWISE | REORDERINGS | MOVES | REDUCTIONS | NORMS | {"AveragePool"}
_SIGNS_OF_A_NORM = NORMS | {"Pow", "Sqrt", "ReduceL2"}
_FAR, _NEAR = 2.0**40, 2.0**-12
_MAGNITUDES = np.geomspace(1e-3, _FAR, 400)
_PROBES = np.concatenate([[0, 1, -1, _FAR, -_FAR, _NEAR], np.linspace(-8, 8, 1025), _MAGNITUDES, -_MAGNITUDES])


@dataclass(frozen=True)
class Formula:
    """Nodes that compute one tensor from another, and whose other results nothing else reads."""

    source: str
    nodes: Sequence[Node]

    @property
    def own_nodes(self) -> list[Node]:
        """Those that only reorder the source are left out, since other nodes may read them too."""
        copies, own = {self.source}, []
        for node in self.nodes:
            if node.operator in REORDERINGS and node.inputs[0] in copies:
                copies.add(node.output)
            else:
                own.append(node)
        return own

    @property
    def result(self) -> str:
        return self.nodes[-1].output


@dataclass(frozen=True)
class FormulaSearch:
    """For a formula of `source` that is made of some of the `candidates`, among them `first`."""

    graph: Graph
    candidates: Container[Node]
    first: Node
    source: str


def _formulas(search: FormulaSearch, operators: Container[str]) -> Iterator[Formula]:
    """Yields those that keep the count of values, the longest first."""
    graph, source = search.graph, search.source
    reached, region = [source], list[Node]()
    for name in reached:
        for node in graph.readers[name]:
            is_new = len(region) < MOST_NODES and node in search.candidates and node not in region
            if is_new and node.operator in operators and set(graph.varying(node)) <= set(reached):
                region.append(node)
                reached += node.proto.output
    for end in reversed(range(len(region))):
        nodes, wanted = [], {region[end].output}
        for node in region[end::-1]:
            if wanted.intersection(node.proto.output):
                nodes.append(node)
                wanted.update(node.inputs)
        formula = Formula(source, nodes[::-1])
        readers = {
            each for node in formula.own_nodes[:-1] for name in node.proto.output for each in graph.readers[name]
        }
        keeps_size = math.prod(graph.shapes[formula.result]) == math.prod(graph.shapes[source])
        if search.first in nodes and readers <= set(nodes) and keeps_size and nodes[0].operator not in REORDERINGS:
            yield formula


def _follow_places(graph: Graph, formula: Formula, places: Places) -> dict[str, Places]:
    """Follows the source's values through transposes and reshapes, as far as each meets only itself."""
    known = {formula.source: places}
    for node in formula.nodes:
        shape, given = graph.shapes[node.output], [known[name] for name in node.inputs if name in known]
        if not given or math.prod(shape) != places.size or not all(np.array_equal(given[0], p) for p in given[1:]):
            continue
        if node.operator == "Transpose":
            known[node.output] = given[0].transpose(node.attribute("perm"))
        elif node.operator in ELEMENTWISE | REORDERINGS | NORMS:
            known[node.output] = given[0].reshape(shape)
    return known


def _scalars(graph: Graph, formula: Formula) -> dict[str, Values]:
    constants = {name: graph.constants.get(name) for node in formula.nodes for name in node.inputs}
    return {name: array.reshape(()) for name, array in constants.items() if array is not None and array.size == 1}


# Neurons


def find_neuron(search: FormulaSearch, sketch: Sketch, x: View) -> tuple[View, Formula] | None:
    graph, source, probes = search.graph, search.source, _PROBES.astype(np.float32)
    for formula in _formulas(search, ELEMENTWISE | REORDERINGS):
        factors = _outer_factors(graph, formula)
        feeds = {source: probes} | _scalars(graph, formula) | dict.fromkeys(factors.values(), np.ones((), np.float32))
        nodes = [_without_moving(node) for node in formula.nodes]
        others = [node for node in nodes if node not in factors]
        if nodes[-1] in factors:  # that is a layer of its own, with a name
            continue
        if any(name in graph.constants and graph.constants[name].size > 1 for node in others for name in node.inputs):
            continue
        [result] = graph.evaluate(nodes, feeds, [formula.result])
        if result.dtype != np.float32 or not (chain := _neurons_like(probes.astype(float), result.astype(float))):
            continue
        x = sketch.whole(x)
        places = _follow_places(graph, formula, x.places)
        if not all(node.output in places for node in nodes) or (factors and chain[0][0] in ("ident", "linear")):
            continue
        for name, parameters in chain:
            x = x if name == "ident" else sketch.neuron(x, name, *parameters)
        layer = x.layer
        for node, name in factors.items():
            layer = sketch.affine(View(layer, places[node.output]), graph.constants[name], 0).layer
        return View(layer, places[formula.result]), formula
    return None


def _without_moving(node: Node) -> Node:
    """Lets a row of probes through."""
    if node.operator not in REORDERINGS - {"Cast"}:
        return node
    return Node(helper.make_node("Identity", node.inputs[:1], [node.output]))


def _outer_factors(graph: Graph, formula: Formula) -> dict[Node, str]:
    """Finds the arrays that scale the whole result. TensorFlow moves those of a batch norm into a neuron's product."""
    factors, terms = {}, [formula.result]
    for name in terms:
        node = graph.writers.get(name)
        if node and node in formula.own_nodes and node.operator in REORDERINGS | {"Mul"}:
            operands = graph.varying(node)
            terms += [each for each in operands if len(graph.readers[each]) == operands.count(each) == 1]
            arrays = [each for each in node.inputs if each not in operands and graph.constants[each].size > 1]
            if arrays and node.operator == "Mul":
                factors[node] = arrays[0]
    return factors


def _neurons_like(x: Doubles, y: Doubles) -> list[Found]:
    """Gives a neuron, or a rectifier and the factor that follows it, as in SELU."""
    if found := _neuron_like(x, y):
        return [found]
    slope = y[x == _FAR][0] / _FAR
    found = _neuron_like(x, y / slope) if 1e-3 < abs(slope) < 1e3 else None
    return [found, ("linear", (slope, 0.0))] if found else []


def _neuron_like(x: Doubles, y: Doubles) -> Found | None:
    with np.errstate(all="ignore"):
        at_zero, _, at_minus_one, far, far_below, near = y[:6]
        guesses = {
            "linear": ((far - far_below) / (2 * _FAR), at_zero),
            "lrelu": (-at_minus_one,),
            "elu": (-far_below,),
            "brelu": (far,),
            "tanh": (far, np.arctanh(near / far) / _NEAR),
            "log": (np.exp(at_zero),),
        }
        for name, kind in neurons.NEURONS.items():
            if name not in float64.NEURONS or (kind.parameters and name not in guesses):
                continue
            guess = guesses.get(name, ())
            # The round numbers that were meant come first.
            for parameters in dict.fromkeys(tuple(float(f"{n:.{digits}g}") for n in guess) for digits in (5, 9)):
                if not np.isfinite(parameters).all():
                    continue
                wanted = float64.NEURONS[name](x, *(*parameters, 0, 0, 0)[:3])
                floor = abs(at_zero) if name == "linear" else 1  # a line's slope may be tiny
                if np.allclose(y, wanted, NEURON_TOLERANCE, NEURON_TOLERANCE * floor, equal_nan=True):
                    return name, parameters
    return None


# Normalisations


def find_norm(search: FormulaSearch, sketch: Sketch, x: View) -> tuple[View, Formula] | None:
    graph = search.graph
    for formula in _formulas(search, _IN_NORMS):
        operators = {node.operator for node in formula.nodes}
        if not (operators & _SIGNS_OF_A_NORM and operators - ELEMENTWISE - REORDERINGS):
            continue
        x = sketch.whole(x)
        places = _follow_places(graph, formula, x.places).get(formula.result)
        if places is None:
            continue
        respond = partial(_respond, graph, formula, x, View(x.layer, places))
        with np.errstate(all="ignore"):
            layer = _standardising(graph, sketch, formula, x.layer, respond)
            layer = layer or _response_norm(graph, sketch, formula, x.layer, respond)
        if layer:
            return View(layer, places), formula
    return None


def _respond(graph: Graph, formula: Formula, x: View, y: View, planes: Doubles) -> Doubles:
    """Runs a formula on (channels, pixels) of the layer that it reads."""
    feed = planes.ravel()[x.places].astype(np.float32)
    return y.in_layer_order(graph.evaluate(formula.nodes, {formula.source: feed}, [formula.result])[0])


def _probe(shape: Shape, spread: float, seed: int) -> Doubles:
    """Gives values whose mean and variance differ from channel to channel, and from pixel to pixel."""
    random = np.random.default_rng(seed)
    sides = (shape.channels, shape.pixels), (shape.channels, 1), (1, shape.pixels)
    values = sum(random.standard_normal(each) for each in sides)
    return np.asarray(spread * values, np.float32).astype(float)


def _agree(found: Doubles, wanted: Doubles) -> bool:
    return bool(np.abs(found - wanted).max() <= NORM_TOLERANCE * np.abs(wanted).max())


def _standardised(x: Doubles, epsilon: float, groups: int | None) -> Doubles:
    """Without groups, each pixel has its own statistics."""
    runs, axis = (x, 0) if groups is None else (x.reshape(groups, -1), 1)
    standard = (runs - runs.mean(axis, keepdims=True)) / np.sqrt(runs.var(axis, keepdims=True) + epsilon)
    return np.asarray(standard.reshape(x.shape))


def _global_response(x: Doubles, epsilon: float) -> Doubles:
    norms = np.linalg.norm(x, axis=1, keepdims=True)
    return np.asarray(x * norms / (norms.mean() + epsilon))


def _statistic_counts(graph: Graph, formula: Formula) -> Iterator[int]:
    for node in formula.nodes:
        shape = graph.shapes[node.inputs[0]]
        if node.operator in REDUCTIONS | {"AveragePool"}:
            yield math.prod(graph.shapes[node.output])
        elif node.operator == "LayerNormalization":
            yield math.prod(shape[: node.attribute("axis", -1)])
        elif node.operator in NORMS:
            yield node.attribute("num_groups", shape[1])


def _standardising(
    graph: Graph, sketch: Sketch, formula: Formula, source: Draft, respond: Callable[[Doubles], Doubles]
) -> Draft | None:
    """Tries the layers that end in a weight and a bias for each channel."""
    shape, counts = source.shape, set(_statistic_counts(graph, formula))
    kinds: list[tuple[str, Mapping[str, object], Callable[[Doubles, float], Doubles]]] = []
    if shape.pixels in counts:
        is_vector = all(len(graph.shapes[name]) == 2 for name in (formula.source, formula.result))
        kinds.append(("layernorm", {} if is_vector else {"perPixel": True}, partial(_standardised, groups=None)))
    for groups in sorted(count for count in counts if shape.channels % count == 0):
        kinds.append(("groupnorm", {"groups": groups}, partial(_standardised, groups=groups)))
    if {1, shape.channels} <= counts:
        kinds.append(("grn", {}, _global_response))
    epsilons = [node.attribute("epsilon", 1e-5) for node in formula.nodes if node.operator in NORMS]
    epsilons += [abs(float(value)) for value in _scalars(graph, formula).values() if 0 < abs(value) < 0.5]
    if not (kinds and epsilons):
        return None
    biases = respond(np.zeros((shape.channels, shape.pixels)))
    for epsilon in dict.fromkeys(epsilons):
        # The small probes show epsilon, which the large ones drown.
        probes = [_probe(shape, spread, seed) for seed, spread in enumerate((1, 2, math.sqrt(epsilon), epsilon))]
        results = np.stack([respond(probe) for probe in probes])
        for kind, keys, function in kinds:
            standard = np.stack([function(probe, epsilon) for probe in probes])
            rest = biases[:, :1] + (np.stack(probes) if kind == "grn" else 0)
            weights = ((results - rest) * standard).sum((0, 2)) / (standard * standard).sum((0, 2))
            if all(map(_agree, results, standard * weights[:, None] + rest)):
                layer = sketch.add(kind, [source], **keys, epsilon=short(epsilon))
                layer.arrays = {"weights": weights, "biases": biases[:, 0].copy()}
                return layer
    return None


def _mean_squares(x: Doubles, size: int) -> Doubles:
    """Over the `size` channels around each."""
    sums, starts = np.insert(np.square(x).cumsum(0), 0, 0, 0), np.arange(len(x)) - size // 2
    return np.asarray((sums[(starts + size).clip(max=len(x))] - sums[starts.clip(0)]) / size)


def _response_norm(
    graph: Graph, sketch: Sketch, formula: Formula, source: Draft, respond: Callable[[Doubles], Doubles]
) -> Draft | None:
    """Tries `x * (floor + scale * mean of x^2 in a window of channels)^-power`."""
    shape, scalars = source.shape, _scalars(graph, formula)
    powers = [scalars[node.inputs[1]] for node in formula.nodes if node.operator == "Pow" and node.inputs[1] in scalars]
    if not powers or not (power := abs(float(powers[-1]))):
        return None
    # Values so small that the floor is all, and so large that the squares are.
    tiny, usual, huge = (_probe(shape, spread, seed) for seed, spread in enumerate((1e-10, 10, 1e10)))
    floor, divisors = np.median((tiny / respond(tiny)) ** (1 / power)), (huge / respond(huge)) ** (1 / power)
    result = respond(usual)
    for size in range(1, LARGEST_WINDOW + 1):
        means = _mean_squares(huge, size)
        least, scale = (float(f"{number:.5g}") for number in (floor, np.median(divisors / means)))
        if _agree(divisors, scale * means) and _agree(
            result, usual * (least + scale * _mean_squares(usual, size)) ** -power
        ):
            layer = sketch.add("cmrnorm", [source], size=size, scale=scale, pow=short(power))
            layer.parameters = {"minDiv": least}
            return layer
    return None
