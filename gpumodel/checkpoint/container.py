"""A safetensors file whose last tensor is the CRC-32 of every byte before it.

The library reads it. We write it ourselves, in one pass and without a copy, because the library's writer
can neither checksum the header that it makes nor sync to disk.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from gpumodel.checkpoint.contents import CheckpointError, DamagedCheckpoint

Tensors = dict[str, NDArray[Any]]

CHECKSUM = "crc32"
CHECKSUM_BYTES = 4
MAX_HEADER_BYTES = 100_000_000  # the format's own limit
HEADER_START = b'{"__metadata__"'
DTYPE_CODES = {np.dtype(bool): "BOOL"} | {
    np.dtype(f"<{kind}{size}"): f"{kind.upper()}{8 * size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}


def write_container(file: BinaryIO, metadata: Mapping[str, str], tensors: Tensors) -> None:
    """Writes the file. The tensors must be C-ordered and of the types in DTYPE_CODES."""
    checksum = 0
    for piece in _pieces(metadata, tensors):
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    file.write(checksum.to_bytes(CHECKSUM_BYTES, "little"))


def _pieces(metadata: Mapping[str, str], tensors: Tensors) -> Iterator[bytes | memoryview]:
    aligned = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in [*aligned, (CHECKSUM, np.empty(CHECKSUM_BYTES, np.uint8))]:
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": DTYPE_CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"The model's state, arrays aside, takes over {MAX_HEADER_BYTES:,} bytes. Keep long lists as NumPy arrays."
        )
    yield len(text).to_bytes(8, "little") + text
    for _, tensor in aligned:
        yield tensor.reshape(-1).view(np.uint8).data


def is_container(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8 + len(HEADER_START))[8:] == HEADER_START


def read_container(path: Path) -> tuple[dict[str, str], Tensors]:
    _verify(path)
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return file.metadata(), {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise DamagedCheckpoint(f"{path} is not a valid safetensors file: {error}") from error


def read_metadata_only(path: Path) -> dict[str, str]:
    """Reads the header alone. It notices a file that is cut short, but not a changed byte."""
    try:
        with safe_open(path, framework="numpy") as file:
            return dict(file.metadata())
    except SafetensorError as error:
        raise DamagedCheckpoint(f"{path} is not a valid safetensors file: {error}") from error


def _verify(path: Path) -> None:
    with path.open("rb") as file:
        left = os.fstat(file.fileno()).st_size - CHECKSUM_BYTES
        checksum = 0
        while chunk := file.read(min(left, 1 << 20)):
            checksum = zlib.crc32(chunk, checksum)
            left -= len(chunk)
        if file.read() != checksum.to_bytes(CHECKSUM_BYTES, "little"):
            raise DamagedCheckpoint(f"{path} is damaged or cut short: its checksum does not match.")
