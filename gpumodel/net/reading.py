"""The two ways to get a net: from its files, and from its stored description."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from gpumodel.net.assembly import assemble
from gpumodel.net.blocks import expand_blocks
from gpumodel.net.data_spec import DataSpec
from gpumodel.net.description import Description, parse_description
from gpumodel.net.errors import LayerParsingError, quoted
from gpumodel.net.graph import Net
from gpumodel.net.groups import attach_groups, take_groups
from gpumodel.net.ini import IniFile, read_ini, stored_ini
from gpumodel.net.initialisers import draw_connections
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.data import Data
from gpumodel.net.overrides import Override, apply_overrides
from gpumodel.net.user_types import user_types

FilePath = str | PathLike[str]
STORED = "the checkpoint"


def dialect_of(definition_path: FilePath) -> int:
    """2 if any layer says `gpu=`, else 1."""
    return _dialect(_read_definition(definition_path))


def _read_definition(path: FilePath) -> IniFile:
    file = read_ini(path)
    take_groups(file, (name for name, section in file.sections.items() if {"type", "inputs"} & section.entries.keys()))
    expand_blocks(file)
    attach_groups(file, file)
    return file


def _read_parameters(path: FilePath, definition: IniFile) -> IniFile:
    file = read_ini(path)
    take_groups(file, (name + suffix for name in definition.sections for suffix in ("", "_neuron")))
    attach_groups(file, definition)
    return file


def _dialect(definition: IniFile) -> int:
    return 2 if any(section.find("gpu") for section in definition.sections.values()) else 1


def read_net(
    definition_path: FilePath,
    params_path: FilePath,
    data: DataSpec,
    seed: int = 0,
    overrides: Sequence[Override] = (),
    runs_files: bool = True,
) -> Net:
    """Reads a net from its two files. The seed draws the channels of `randSparse` layers.

    Without `runs_files`, a layer of type=file.py:Class is refused.
    """
    definition = _read_definition(definition_path)
    parameters = _read_parameters(params_path, definition)
    own_types = user_types(definition, runs_files)
    apply_overrides(definition, parameters, overrides, own_types)
    net = assemble(definition, parameters, _dialect(definition), data, own_types)
    draw_connections(net, seed)
    return net


def restore_net(
    description: Any,
    params_path: FilePath | None = None,
    data: DataSpec | None = None,
    source: str = STORED,
    overrides: Sequence[Override] = (),
) -> Net:
    """A parameter file replaces the stored hyper-parameters. Given `data`, the net must fit it.

    `source` names the description in messages. The overrides may repeat the definition, but not change it.
    """
    stored = parse_description(description, source)
    if data is None:
        return build_net(stored, source, params_path, overrides)
    saved = build_net(stored, source)
    stored.data = _matching_data(saved, data)
    net = build_net(stored, source, params_path, overrides)
    for matrix, width in saved.matrices.items():
        if net.matrices[matrix] != width:
            net.notes.append(f"The data has {net.matrices[matrix]} rows in matrix {matrix}; the net knows of {width}")
    return net


def build_net(
    stored: Description, source: str, params_path: FilePath | None = None, overrides: Sequence[Override] = ()
) -> Net:
    definition = stored_ini(source, stored.definition)
    if params_path is None:
        parameters = stored_ini(source, stored.parameters)
    else:
        parameters = _read_parameters(params_path, definition)
    own_types = user_types(definition, runs_files=False)
    apply_overrides(definition, parameters, overrides, own_types)
    net = assemble(definition, parameters, stored.dialect, stored.data, own_types)
    if overrides:
        _refuse_new_definition(net, stored)
    for layer in net.layers.values():
        if isinstance(layer, FilterLayer) and any(
            sparse and drawn is None for sparse, drawn in zip(layer.sparse, layer.connections, strict=True)
        ):
            raise layer.error("is sparse, but its channels are not stored; use another checkpoint")
    return net


def _refuse_new_definition(net: Net, stored: Description) -> None:
    for name, texts in net.describe()["definition"]:
        before = stored.definition[name]
        for key in texts | before:
            entry = net.layers[name].sections.definition.find(key)
            if (
                entry
                and texts.get(key) != before.get(key)
                and entry.place != net.layers[name].sections.definition.place
            ):
                problem = f"{key} is part of the definition, and stays {before.get(key, 'unset')}; start a new run"
                raise LayerParsingError(entry.place.about(name, problem))


def _matching_data(net: Net, data: DataSpec) -> DataSpec:
    """The net's own image shapes, with the provider's sizes. Only a layer with an `end` can read a wider matrix."""
    dims = {}
    for layer in net.layers.values():
        if not isinstance(layer, Data):
            continue
        width = dims[layer.matrix] = data.width(layer.matrix) or 0
        if width != layer.width and (layer.end is None or width < layer.end):
            raise LayerParsingError(
                f"Layer {quoted(layer.name)} was trained on {layer.width} values per case in matrix {layer.matrix}, "
                f"but this data has {width}; give data, and a crop size, like those of the run"
            )
    return DataSpec(dims, net.data.shapes, data.classes, balanced_weights=net.data.balanced_weights)
