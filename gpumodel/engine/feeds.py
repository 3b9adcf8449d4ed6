"""A batch's matrices as the C interface's feeds."""

import itertools
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.library import EngineError
from gpumodel.engine.structs import Struct
from providers.mixed_labels import MixedLabels
from providers.pixels import PixelBatch

Matrix = PixelBatch | MixedLabels | NDArray[Any]

_resident_keys: dict[int, int] = {}
_next_key = itertools.count(1)


def _resident_key(pixels: NDArray[np.uint8]) -> int:
    """Never given to another array, unlike the array's address."""
    if id(pixels) not in _resident_keys:
        _resident_keys[id(pixels)] = next(_next_key)
        weakref.finalize(pixels, _resident_keys.pop, id(pixels))
    return _resident_keys[id(pixels)]


def feed_fields(matrix: Matrix, struct: Struct) -> dict[str, object]:
    if isinstance(matrix, MixedLabels):
        matrix = matrix.rows
    if not isinstance(matrix, PixelBatch):
        return {"values": struct.array("float", matrix.T, np.float32), "dims": len(matrix)}
    if matrix.placements.shape[1:] != (4,):  # the library cannot see where the array ends
        raise EngineError(f"placements must have four numbers for each case, not the shape {matrix.placements.shape}")
    fields = {
        "dims": matrix.shape[0],
        "pixels": struct.array("uint8_t", matrix.pixels, np.uint8),
        "placements": struct.array("int32_t", matrix.placements, np.int32),
        "mean": struct.array("float", matrix.mean, np.float32),
        "scale": matrix.scale,
        "resident": _resident_key(matrix.pixels) if matrix.resident else 0,
        **dict(zip(("images", "height", "width", "channels"), matrix.pixels.shape, strict=True)),
        **dict(zip(("crop_height", "crop_width"), matrix.mean.shape[:2], strict=True)),
    }
    if matrix.tint is not None:
        tint = np.broadcast_to(matrix.tint, (matrix.shape[1], matrix.pixels.shape[3]))
        fields["tint"] = struct.array("float", tint, np.float32)
    return fields
