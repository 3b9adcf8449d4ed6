"""A tree of Python values as JSON plus tensors.

None, bool, int, float, str and list stand for themselves. Anything else is an object with a "type".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint.container import DTYPE_CODES, Tensors
from gpumodel.checkpoint.contents import CheckpointError

MAX_DEPTH = 64
MAX_INT_BITS = 8192  # Python refuses to print much longer integers

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class TreeEncoder:
    """Gathers `tensors` that later changes to the tree cannot reach. Read-only arrays are trusted not to change."""

    def __init__(self, copy_arrays: bool = True) -> None:
        self.tensors: Tensors = {}
        self._copy_arrays = copy_arrays
        self._seen: dict[int, tuple[object, dict[str, Any]]] = {}  # holds each array, so that its id stays its own

    def encode(self, value: Any, place: str, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise _unstorable(place, f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if isinstance(value, np.ndarray):
            if id(value) not in self._seen:
                self._seen[id(value)] = value, self._array(np.asarray(value), place)
            return self._seen[id(value)][1]
        if isinstance(value, bytes):
            return {"type": "bytes", "tensor": self._add(np.frombuffer(value, np.uint8), place)}
        if isinstance(value, np.generic) and not isinstance(value, str):
            _check_dtype(value.dtype, place)
            return {"type": "scalar", "dtype": value.dtype.str, "hex": value.tobytes().hex()}
        if isinstance(value, int) and value.bit_length() > MAX_INT_BITS:
            raise _unstorable(place, f"it has more than {MAX_INT_BITS} bits")
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, complex):
            return {"type": "complex", "items": [value.real, value.imag]}
        if isinstance(value, Mapping):
            keys = [self.encode(key, place, depth + 1) for key in value]
            items = [self.encode(item, f"{place}/{key}", depth + 1) for key, item in value.items()]
            return {"type": "dict", "keys": keys, "items": items}
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.encode(item, f"{place}/{index}", depth + 1) for index, item in enumerate(value)]
            kind = next((name for name, collection in _COLLECTIONS.items() if isinstance(value, collection)), None)
            return {"type": kind, "items": items} if kind else items
        raise _unstorable(place, f"it is a {type(value).__name__}")

    def _array(self, array: NDArray[Any], place: str) -> dict[str, Any]:
        _check_dtype(array.dtype, place)
        node: dict[str, Any] = {"type": "array"}
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            array = array.T
            node["transposed"] = True
        if not array.flags.c_contiguous or (array.flags.writeable and self._copy_arrays):
            array = array.copy()
        if array.dtype not in DTYPE_CODES:
            node |= {"dtype": array.dtype.str, "shape": array.shape}
            array = array.reshape(-1).view(np.uint8)
        return node | {"tensor": self._add(array, place)}

    def _add(self, tensor: NDArray[Any], place: str) -> str:
        name = place.encode(errors="replace").decode()
        if name in self.tensors:
            name = f"{len(self.tensors)}:{name}"
        self.tensors[name] = tensor
        return name


def _check_dtype(dtype: np.dtype[Any], place: str) -> None:
    if dtype.kind not in "biufcmMSU":
        raise _unstorable(place, f"its NumPy type is {dtype}")


def _unstorable(place: str, reason: str) -> CheckpointError:
    return CheckpointError(
        f"{place} cannot be stored in a checkpoint: {reason}. "
        "Use dicts, lists, tuples, sets, strings, bytes, numbers, None and NumPy arrays of numbers or text."
    )


def decode_tree(node: Any, tensors: Tensors) -> Any:
    arrays: dict[str, NDArray[Any]] = {}  # an array that stood in two places is one array again

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return [decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return arrays.setdefault(node["tensor"], _decode_array(node, tensors[node["tensor"]]))
            case "bytes":
                return tensors[node["tensor"]].tobytes()
            case "scalar":
                return np.frombuffer(bytes.fromhex(node["hex"]), node["dtype"])[0]
            case "complex":
                return complex(*node["items"])
            case "dict":
                return dict(zip(decode(node["keys"]), decode(node["items"]), strict=True))
            case kind:
                return _COLLECTIONS[kind](decode(node["items"]))

    return decode(node)


def _decode_array(node: dict[str, Any], tensor: NDArray[Any]) -> NDArray[Any]:
    if "dtype" in node:
        tensor = tensor.view(node["dtype"]).reshape(node["shape"])
    return tensor.T if node.get("transposed") else tensor
