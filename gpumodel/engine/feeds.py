"""A batch's matrices as the C interface's feeds."""

import itertools
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.library import EngineError
from gpumodel.engine.structs import Struct
from providers.pixels import ARRAY_TYPES, BORDERS, MixedLabels, PixelBatch

Matrix = PixelBatch | MixedLabels | NDArray[Any]

C_TYPES: dict[type, str] = {np.uint8: "uint8_t", np.int32: "int32_t", np.float32: "float"}

_resident_keys: dict[int, int] = {}
_next_key = itertools.count(1)


def _resident_key(pixels: NDArray[np.uint8]) -> int:
    """Never given to another array, unlike the array's address."""
    if id(pixels) not in _resident_keys:
        _resident_keys[id(pixels)] = next(_next_key)
        weakref.finalize(pixels, _resident_keys.pop, id(pixels))
    return _resident_keys[id(pixels)]


def feed_form(matrix: Matrix) -> tuple[str, ...]:
    """What decides the way that a load takes through its kernel."""
    if not isinstance(matrix, PixelBatch):
        return ()
    return matrix.border, *(name for name in ARRAY_TYPES if getattr(matrix, name) is not None)


def feed_fields(matrix: Matrix, struct: Struct) -> dict[str, object]:
    if isinstance(matrix, MixedLabels):
        matrix = matrix.rows
    if not isinstance(matrix, PixelBatch):
        return {"values": struct.array("float", matrix.T, np.float32), "dims": len(matrix)}
    if need := matrix.shape_problem():
        raise EngineError(f"a PixelBatch needs {need}")
    arrays = {name: getattr(matrix, name) for name in ARRAY_TYPES}
    arrays["scale"] = np.broadcast_to(matrix.scale, matrix.pixels.shape[3])
    return {
        "dims": matrix.shape[0],
        "crops": len(matrix.placements),
        "border": BORDERS.index(matrix.border),
        "resident": _resident_key(matrix.pixels) if matrix.resident else 0,
        **dict(zip(("images", "height", "width", "channels"), matrix.pixels.shape, strict=True)),
        **dict(zip(("crop_height", "crop_width"), matrix.mean.shape[:2], strict=True)),
        **{
            name: struct.array(C_TYPES[kind], arrays[name], kind)
            for name, kind in ARRAY_TYPES.items()
            if arrays[name] is not None
        },
    }
