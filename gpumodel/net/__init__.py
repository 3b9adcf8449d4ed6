"""From cfg text to a typed graph of layers, its first weights, and the primitives that compute it."""

from gpumodel.net.builder import Shape
from gpumodel.net.changes import Change, parameter_changes
from gpumodel.net.data_spec import DataSpec, Labels
from gpumodel.net.errors import LayerParsingError
from gpumodel.net.graph import Net
from gpumodel.net.imported import import_layers
from gpumodel.net.initialisers import initial_state
from gpumodel.net.layer import Layer
from gpumodel.net.overrides import Override, overrides_from
from gpumodel.net.reading import dialect_of, read_net, restore_net
from gpumodel.net.state import State, arrange_state, check_state, for_testing
from gpumodel.net.surgery import conv_to_local, unshare_weights

__all__ = [
    "Change",
    "DataSpec",
    "Labels",
    "Layer",
    "LayerParsingError",
    "Net",
    "Override",
    "Shape",
    "State",
    "arrange_state",
    "check_state",
    "conv_to_local",
    "dialect_of",
    "for_testing",
    "import_layers",
    "initial_state",
    "overrides_from",
    "parameter_changes",
    "read_net",
    "restore_net",
    "unshare_weights",
]
