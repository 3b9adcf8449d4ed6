"""The element-wise functions that `neuron=` can name."""

import re
from dataclasses import dataclass

from gpumodel.net.errors import suggestion
from gpumodel.net.forms import Form, ParseError, finite
from gpumodel.net.spelling import NEURON_WORDS, OTHER_NEURONS, plain


@dataclass(frozen=True)
class NeuronKind:
    formula: str
    parameters: str = ""
    in_features: bool = False  # features named after the neuron's source are taken after the neuron
    divides_by_a: bool = False


NEURONS = {
    "ident": NeuronKind("x", in_features=True),
    "logistic": NeuronKind("1 / (1 + exp(-x))", in_features=True),
    "relu": NeuronKind("max(0, x)", in_features=True),
    "lrelu": NeuronKind("x above 0, else a * x", "a", in_features=True),
    "gelu": NeuronKind("x * (1 + erf(x / sqrt(2))) / 2", in_features=True),
    "gelutanh": NeuronKind("x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2", in_features=True),
    "silu": NeuronKind("x / (1 + exp(-x))", in_features=True),
    "hardsigmoid": NeuronKind("min(1, max(0, x / 6 + 0.5))", in_features=True),
    "hardswish": NeuronKind("x * hardsigmoid(x)", in_features=True),
    "elu": NeuronKind("x above 0, else a * (exp(x) - 1)", "a", in_features=True),
    "softplus": NeuronKind("ln(1 + exp(x))", in_features=True),
    "mish": NeuronKind("x * tanh(softplus(x))", in_features=True),
    "brelu": NeuronKind("min(a, max(0, x))", "a", in_features=True),
    "softrelu": NeuronKind("ln(1 + exp(x)), but x itself above 4", in_features=True),
    "nrelu": NeuronKind("max(0, x + normal noise of variance logistic(x)); no noise in tests"),
    "drelu": NeuronKind("x - a * tanh(x / a)", "a", divides_by_a=True),
    "abs": NeuronKind("abs(x), with slope -1 at 0"),
    "square": NeuronKind("x^2"),
    "sqrt": NeuronKind("sqrt(x)", in_features=True),
    "log": NeuronKind("ln(a + x)", "a"),
    "tanh": NeuronKind("a * tanh(b * x)", "ab", in_features=True, divides_by_a=True),
    "linear": NeuronKind("a * x + b", "ab", in_features=True),
}


@dataclass(frozen=True)
class Neuron:
    name: str
    parameters: tuple[float, ...] = ()

    def __str__(self) -> str:
        return self.name + (f"[{','.join(map(str, self.parameters))}]" if self.parameters else "")


def neuron_syntax(name: str) -> str:
    parameters = NEURONS[name].parameters
    return f"{name}[{','.join(parameters)}]" if parameters else name


def parse_neuron(text: str) -> Neuron:
    match = re.fullmatch(r"(\w+)\s*(?:\[([^\]]*)\])?", text)
    if not match:
        raise ValueError
    name = match[1].lower()
    if name in OTHER_NEURONS:
        raise ParseError(f"that neuron belongs to a fork of cuda-convnet; {OTHER_NEURONS[name]}")
    if name not in NEURONS and plain(name) in NEURON_WORDS:
        raise ParseError(f"write {NEURON_WORDS[plain(name)]}")
    if name not in NEURONS:
        raise ParseError(f"no neuron has that name; {suggestion(name, NEURONS)}")
    parameters = tuple(map(finite, match[2].split(","))) if match[2] else ()
    if len(parameters) != len(NEURONS[name].parameters):
        raise ParseError(f"write {neuron_syntax(name)}" + (", with numbers" if NEURONS[name].parameters else ""))
    if NEURONS[name].divides_by_a and parameters[0] == 0:
        raise ParseError(f"a must not be 0 in {neuron_syntax(name)}")
    return Neuron(name, parameters)


NEURON = Form("a neuron, such as relu or tanh[1,1]", parse_neuron)
