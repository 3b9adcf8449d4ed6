"""Reads structs, text and real numbers from a MAT-file of level 5, which is enough for ILSVRC's meta.mat."""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from providers.pickles import MAX_DECOMPRESSED_BYTES

_HEADER_BYTES = 128
_COMPRESSED = 15
_STRUCT_CLASS, _TEXT_CLASS, _NUMBER_CLASSES = 2, 4, range(6, 16)
# By an element's type.
_DTYPES = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8", 12: "<i8", 13: "<u8"}
_ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16-le", 16: "utf-8", 17: "utf-16-le"}


def read_mat(content: bytes) -> dict[str, Any]:
    """The variables by name: a list of dicts, a string or a flat array. Raises ValueError for anything else."""
    if content[_HEADER_BYTES - 2 : _HEADER_BYTES] != b"IM":
        raise ValueError("not a little-endian MAT-file of level 5")
    try:
        return dict(_matrix(data) for _, data in _elements(content[_HEADER_BYTES:]))
    except (IndexError, KeyError, RecursionError, struct.error, zlib.error) as error:
        raise ValueError(f"cannot read the MAT-file: {error!r}") from error


def _elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each element's type and bytes. They start at multiples of 8, except after a compressed one."""
    place = 0
    while place < len(data):
        kind, size = struct.unpack_from("<II", data, place)
        if small_size := kind >> 16:  # up to 4 bytes stand in the tag itself
            yield kind & 0xFFFF, data[place + 4 : place + 4 + small_size]
            place += 8
        elif kind == _COMPRESSED:
            stream = zlib.decompressobj()
            plain = stream.decompress(data[place + 8 : place + 8 + size], MAX_DECOMPRESSED_BYTES)
            if not stream.eof:
                raise ValueError("the MAT-file is cut short")
            yield from _elements(plain)
            place += 8 + size
        else:
            yield kind, data[place + 8 : place + 8 + size]
            place += 8 + size + -size % 8


def _matrix(data: bytes) -> tuple[str, Any]:
    """Reads one array's name and value."""
    if not data:
        return "", np.empty(0)
    (_, flags), (_, sizes), (_, name), (kind, first), *rest = _elements(data)
    shape = np.frombuffer(sizes, "<i4").tolist()
    if flags[0] == _STRUCT_CLASS:
        return name.decode(), _structs(math.prod(shape), first, rest)
    if flags[0] == _TEXT_CLASS and shape[0] <= 1:
        return name.decode(), first.decode(_ENCODINGS[kind])
    if flags[0] in _NUMBER_CLASSES and not rest:
        return name.decode(), np.frombuffer(first, _DTYPES[kind])
    raise ValueError("the MAT-file holds more than structs, lines of text and real numbers")


def _structs(count: int, name_size: bytes, elements: list[tuple[int, bytes]]) -> list[dict[str, Any]]:
    """Reads an array of structs. The elements are the fields' names, and then each struct's values in turn."""
    (_, names), *values = elements
    fields = np.frombuffer(names, f"S{int.from_bytes(name_size, 'little')}").astype(str).tolist()
    if len(values) != count * len(fields):
        raise ValueError("the MAT-file is cut short")
    parsed = [_matrix(data)[1] for _, data in values]
    return [dict(zip(fields, parsed[at:], strict=False)) for at in range(0, len(parsed), len(fields))]
