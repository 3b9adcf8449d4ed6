"""Nets written on a few lines: `[name] key=value key=value`."""

import re
import tempfile
from pathlib import Path

from gpumodel.net import DataSpec, Shape, read_net

RATES = "[DEFAULT] epsW=0.1 epsB=0.2 momW=0.9 momB=0.8 coeff=1"
IMAGE = Shape(3, 8, 8)
DATA = DataSpec({0: IMAGE.size, 1: 1, 2: 5}, {0: IMAGE})


def ini(text):
    """Puts each header and each entry on a line of its own."""
    return re.sub(r"\s+", "\n", text.strip()) + "\n"


def write_files(folder, definition, parameters=RATES):
    paths = Path(folder) / "layers.cfg", Path(folder) / "params.cfg"
    for path, text in zip(paths, (definition, parameters), strict=True):
        path.write_bytes(text if isinstance(text, bytes) else ini(text).encode())
    return paths


def net_from(definition, parameters=RATES, data=DATA, seed=0):
    """Bytes are written as they are."""
    with tempfile.TemporaryDirectory() as folder:
        return read_net(*write_files(folder, definition, parameters), data, seed)


def around(layers, last="x"):
    """A whole definition: the layers read `data`, and a cost reads `last`."""
    return f"[data] type=data dataIdx=0 {layers} [cost] type=cost.sum2 inputs={last}"
