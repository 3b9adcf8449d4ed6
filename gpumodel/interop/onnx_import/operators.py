"""The operators that a model may apply to its images, and the refusal of all others."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnx import NodeProto

from gpumodel.interop.onnx_import.source import STANDARD_DOMAINS, Unfit, with_nested
from gpumodel.net.errors import listed, quoted
from gpumodel.text import one_line


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPES = _names("Cast Flatten Identity Reshape Squeeze Unsqueeze")  # the values keep their order
REORDERINGS = RESHAPES | {"Transpose"}
MOVES = _names("Expand Gather Pad Slice Split")
ELEMENTWISE = _names(
    "Abs Add Clip Div Elu Erf Exp Gelu Greater GreaterOrEqual HardSigmoid HardSwish LeakyRelu Less LessOrEqual Log Max "
    "Min Mish Mul Neg Pow PRelu Reciprocal Relu Selu Sigmoid Softplus Sqrt Sub Sum Swish Tanh Where"
)
REDUCTIONS = _names("GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMax ReduceMean ReduceSum")
NORMS = _names("GroupNormalization InstanceNormalization LayerNormalization")
LAYERS = _names("AveragePool BatchNormalization Concat Conv Dropout Gemm LogSoftmax LRN MatMul MaxPool Softmax")
SIZES = _names("Shape Size")  # these read no values
KNOWN = REORDERINGS | MOVES | ELEMENTWISE | REDUCTIONS | NORMS | LAYERS | SIZES | {"If", "CastLike"}

_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinear", "ConvInteger", "MatMulInteger")
# These give no constant, or may not end, even if all that they read is constant.
_NEVER_CONSTANT = ("Random", "Bernoulli", "Multinomial", "Loop", "Scan", "Sequence")


def title(node: NodeProto) -> str:
    """Names a node for a message."""
    return quoted(node.name or "".join(node.output[:1]))


def needed_nodes(nodes: Sequence[NodeProto], output: str) -> list[NodeProto]:
    wanted, kept = {output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(name for inner in with_nested([node]) for name in inner.input if name)
    return kept[::-1]


def refuse_what_we_lack(nodes: Sequence[NodeProto], inputs: Iterable[str]) -> None:
    """Raises for a transformer, or else for all the operators that have no layer here."""
    varying, shares = set(inputs), set[str]()  # what depends on the image's values, and what a softmax gave
    lacking: dict[str, list[str]] = defaultdict(list)
    for node in with_nested(nodes):
        operator, is_standard = node.op_type, node.domain in STANDARD_DOMAINS
        operands = [name for inner in with_nested([node]) for name in inner.input if name in varying]
        is_product = operator in ("MatMul", "Einsum") and len(operands) > 1
        if "Attention" in operator or (is_product and shares.intersection(operands)):
            raise Unfit(
                f"is a transformer, or has a transformer's attention (node {title(node)}). "
                "Only convolutional nets can be imported."
            )
        if operands and operator not in SIZES:
            varying.update(node.output)
        if operator == "Softmax" or (operator not in ("MatMul", "Einsum") and shares.intersection(operands)):
            shares.update(node.output)
        if not is_standard or (operands and operator not in KNOWN) or operator.startswith(_NEVER_CONSTANT):
            lacking[operator if is_standard else f"{node.domain}.{operator}"].append(title(node))
    if lacking:
        places = [f"{one_line(name)} (node {listed(titles, 1)})" for name, titles in lacking.items()]
        is_quantised = any(name.startswith(_QUANTISED) for name in lacking)
        raise Unfit(
            f"uses operators that gpumodel has no layer for: {listed(places, 40)}. "
            + ("Give the model as it was before it was quantised." if is_quantised else "Export a model without them.")
        )
