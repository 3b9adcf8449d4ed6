"""An ONNX file, read with its weights into memory, and the one output of it that is wanted."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, external_data_helper, helper, inliner

from gpumodel.net.errors import listed, quoted

MOST_BYTES = 2**31 - 2**20  # a protocol buffer ends at 2 GiB
MOST_NODES = 50_000
STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7  # broadcasting had other rules before


class Unfit(Exception):
    """Why a model cannot be imported, in words that follow its file's name."""


def read_model(path: Path) -> ModelProto:
    if path.stat().st_size > MOST_BYTES:
        raise Unfit("is larger than the 2 GiB that an ONNX file can have. Export the model again.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = ModelProto()
    if not (model.graph.node and model.graph.output and opset_of(model)):
        raise Unfit("is no ONNX model, or only a part of one. Export or fetch it again.")
    if opset_of(model) < OLDEST_OPSET:
        raise Unfit(f"has opset {opset_of(model)}. Export it with opset {OLDEST_OPSET} or later.")
    if _node_count(model) > MOST_NODES:
        raise Unfit(f"has more than the limit of {MOST_NODES:,} nodes. Give a smaller model.")
    if model.functions:
        model = inliner.inline_local_functions(model)
    _load_external_data(model, path.parent)
    _spell_out_erfc(model.graph)
    return model


def opset_of(model: ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)


def choose_output(model: ModelProto, name: str | None) -> str:
    names = [output.name for output in model.graph.output]
    if name not in (None, *names):
        raise Unfit(f"has no output {quoted(name or '')}. Give --output one of {listed(list(map(quoted, names)), 10)}.")
    return str(name or names[0])


def branches(node: NodeProto) -> list[GraphProto]:
    return [graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs) if graph.ByteSize()]


def with_nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in branches(node):
            yield from with_nested(graph.node)


def _node_count(model: ModelProto) -> int:
    """Counts the nodes that there will be once every function is written out."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}

    @cache
    def size(key: tuple[str, str, str]) -> int:
        return count(bodies[key]) if key in bodies else 1

    def count(nodes: Iterable[NodeProto]) -> int:
        return sum(size((node.domain, node.op_type, node.overload)) for node in with_nested(nodes))

    try:
        return count(model.graph.node)
    except RecursionError:
        raise Unfit("has a function that calls itself, which ONNX forbids. Export the model again.") from None


def _spell_out_erfc(graph: GraphProto) -> None:
    """Keras exports its GELU with TensorFlow's Erfc, which ONNX does not have."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            one, erf = f"{node.output[0]}, 1", f"{node.output[0]}, erf"
            graph.initializer.append(helper.make_tensor(one, TensorProto.FLOAT, [], [1]))
            graph.node.insert(place, helper.make_node("Erf", node.input, [erf], f"{node.name}_erf"))
            graph.node[place + 1].CopyFrom(helper.make_node("Sub", [one, erf], node.output, node.name))


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    if graph.sparse_initializer or any(item.HasField("sparse_tensor") for n in graph.node for item in n.attribute):
        raise Unfit("stores sparse tensors. Export it with dense weights.")
    yield from graph.initializer
    for node in graph.node:
        yield from (tensor for attribute in node.attribute for tensor in (attribute.t, *attribute.tensors))
        for branch in branches(node):
            yield from _tensors(branch)


def _load_external_data(model: ModelProto, folder: Path) -> None:
    room = MOST_BYTES - model.ByteSize()
    for tensor in filter(external_data_helper.uses_external_data, _tensors(model.graph)):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = _data_file(folder, entries.get("location", ""))
        size, start = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - start))
        if not 0 <= start <= start + length <= size:
            raise Unfit(f"has weights past the end of {quoted(file.name)}. Copy or fetch that file again.")
        if (room := room - length) < 0:
            raise Unfit("has more than the limit of 2 GiB of weights. Give a smaller model.")
        with file.open("rb") as stream:
            stream.seek(start)
            tensor.raw_data = stream.read(length)
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def _data_file(folder: Path, location: str) -> Path:
    """A model may not read what lies elsewhere into its weights, whether by a path or through a link."""
    file = (folder / location).resolve()
    if not file.is_relative_to(folder.resolve()):
        raise Unfit(
            f"keeps weights in {quoted(location)}, which leads out of its folder and is not read. "
            "Give a model with its data file beside it, and not a link."
        )
    if not file.is_file():
        raise Unfit(f"keeps weights in {quoted(location)}, which is missing. Copy that file into the model's folder.")
    return file
