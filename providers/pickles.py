"""Reads pickle files without running code from them, and writes them atomically."""

import gzip
import math
import os
import pickle
import re
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from providers.atomic import replacing
from providers.errors import UserError

_PLAIN_DTYPE = re.compile(r"[biufcSUO]\d{1,8}")

MAX_DECOMPRESSED_BYTES = 4 << 30

StrPath = str | os.PathLike[str]


class Refused(Exception):
    """A pickle asks for something that we don't build, though it may be whole."""


class LimitedStream:
    """A stream that raises `past_limit` before reading, so that a huge length field costs no memory."""

    def __init__(self, stream: IO[bytes] | BufferedIOBase, limit: int, past_limit: Exception) -> None:
        self._stream = stream
        self._left = limit
        self._past_limit = past_limit

    def _spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise self._past_limit

    def read(self, size: int) -> bytes:
        self._spend(size)
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError("it ends early")
        return data

    def readline(self) -> bytes:
        line = self._stream.readline(self._left + 1)
        self._spend(len(line))
        return line

    def drain(self) -> None:
        """Reads to the end. Compressed streams verify their checksum only at their end."""
        while data := self._stream.read(1 << 20):
            self._spend(len(data))


def _bytes(value: object = b"", encoding: str = "latin1") -> bytes:
    if isinstance(value, str) and encoding in ("latin1", "latin-1"):
        return value.encode("latin1")
    if isinstance(value, bytes):
        return value
    raise Refused("it holds bytes in an unknown form")


def _bytearray(value: object = b"", encoding: str = "latin1") -> bytearray:
    return bytearray(_bytes(value, encoding))


def _dtype(code: object, *_flags: object) -> np.dtype[Any]:
    if not (isinstance(code, str) and _PLAIN_DTYPE.fullmatch(code)):
        raise Refused(f"it holds an array of type {code!r}; only numbers, text and plain objects are read")
    return np.dtype("O" if code.startswith("O") else code, False, True)


def _set_dtype_state(dtype: np.dtype[Any], state: tuple[Any, ...]) -> None:
    """Takes the byte order alone. Sizes, fields and flags, which could turn bytes into pointers, stay NumPy's."""
    if state[1] in ("<", ">") and dtype.byteorder != "|":
        own_state = dtype.newbyteorder(state[1]).__reduce__()[2]
        dtype.__setstate__(own_state)  # type: ignore[attr-defined]


def _set_array_state(array: NDArray[Any], state: tuple[Any, ...]) -> None:
    shape, dtype, fortran, content = state[-4:]
    count = math.prod(int(side) for side in shape)
    if dtype.hasobject:
        whole = isinstance(content, list) and len(content) == count
    else:
        content = _bytes(content)
        whole = len(content) == count * dtype.itemsize
    if not whole:
        raise ValueError(f"an array's content doesn't match its shape {shape}")
    array.__setstate__((1, shape, dtype, fortran, content))


def _scalar(dtype: np.dtype[Any], content: object) -> object:
    if dtype.itemsize == 0:
        return dtype.type()
    return np.frombuffer(_bytes(content), dtype, count=1)[0]


def _array_from_buffer(
    content: object, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any, axes: tuple[int, ...] | None = None
) -> NDArray[Any]:
    buffer = content if isinstance(content, bytearray) else _bytearray(content)
    array = np.frombuffer(buffer, dtype)
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


def _array_class(*_arguments: object) -> NoReturn:
    raise Refused("it calls numpy.ndarray directly")


def _blank_array(made: dict[int, NDArray[Any]], *_arguments: object) -> NDArray[Any]:
    array = np.empty(0, np.uint8)
    made[id(array)] = array
    return array


def _blank_instance(cls: type, _base: object, _state: object) -> object:
    return object.__new__(cls)


_BUILTINS = {
    "bytes": _bytes,
    "bytearray": _bytearray,
    "complex": complex,
    "frozenset": frozenset,
    "object": object,
    "set": set,
}
_ALLOWED: dict[tuple[str, str], object] = {
    **{(module, name): value for module in ("builtins", "__builtin__") for name, value in _BUILTINS.items()},
    ("_codecs", "encode"): _bytes,
    ("collections", "OrderedDict"): OrderedDict,
    ("ordereddict", "OrderedDict"): OrderedDict,
    ("copy_reg", "_reconstructor"): _blank_instance,
    ("copyreg", "_reconstructor"): _blank_instance,
    ("numpy", "dtype"): _dtype,
    ("numpy", "ndarray"): _array_class,
    ("numpy", "matrix"): _array_class,
    ("numpy.matrixlib.defmatrix", "matrix"): _array_class,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy._core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _array_from_buffer,
    ("numpy._core.numeric", "_frombuffer"): _array_from_buffer,
}


class AllowListUnpickler(pickle._Unpickler):
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    stack: list[Any]
    read: Any

    def __init__(self, stream: LimitedStream, extra_globals: Mapping[tuple[str, str], object]) -> None:
        super().__init__(stream, encoding="latin1")
        self._blank_arrays: dict[int, NDArray[Any]] = {}
        # Not a method: the memo would hold it, and that cycle would keep a whole batch in memory.
        blank_array = partial(_blank_array, self._blank_arrays)
        self._allowed = {
            **_ALLOWED,
            ("numpy.core.multiarray", "_reconstruct"): blank_array,
            ("numpy._core.multiarray", "_reconstruct"): blank_array,
            **extra_globals,
        }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._allowed:
            raise Refused(f"it names {f'{module}.{name}'!r}, and loading that could run code")
        return self._allowed[module, name]

    def _load_state(self) -> None:
        target = self.stack[-2]
        if isinstance(target, np.dtype):
            _set_dtype_state(target, self.stack.pop())
        elif id(target) in self._blank_arrays:
            _set_array_state(self._blank_arrays.pop(id(target)), self.stack.pop())
        elif callable(target) or isinstance(target, np.ndarray | np.generic):
            raise Refused("it alters a class, a function or a finished array")
        else:
            super().load_build()  # type: ignore[misc]

    def _load_bytearray(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(size)))  # the stock step allocates before it reads

    dispatch[pickle.BUILD[0]] = _load_state  # type: ignore[assignment]
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray  # type: ignore[assignment]


class UnpickleError(UserError):
    """A pickle file is missing, damaged, or holds something that is not loaded."""


def load_pickle(path: StrPath, extra_globals: Mapping[tuple[str, str], object] = {}) -> Any:
    """Loads a plain, gzip or zip pickle of Python 2 or 3. Python 2's 8-bit strings arrive as latin-1 `str`.

    `extra_globals` maps further (module, name) pairs to what stands in for them.
    """
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except FileNotFoundError:
        raise UnpickleError(f"Path '{path}' does not exist.") from None
    except OSError as error:
        raise UnpickleError(f"{path}: cannot be read: {error.strerror}") from error
    try:
        with file, _content(file) as stream:
            value = AllowListUnpickler(stream, extra_globals).load()
            stream.drain()
    except Refused as refusal:
        raise UnpickleError(
            f"{path}: not loaded, because {refusal}. "
            "Save it again as a plain pickle of dicts, lists, strings, numbers and NumPy arrays."
        ) from None
    except MemoryError:
        raise UnpickleError(f"{path}: not enough memory to load it. Split it into smaller files.") from None
    except UserError:
        raise
    except Exception as error:  # damaged bytes can make the unpickler raise nearly anything
        raise UnpickleError(
            f"{path}: truncated, damaged or not a pickle ({type(error).__name__}: {error}). Copy or make it again."
        ) from error
    return value


def opening_bytes(path: Path, count: int) -> bytes:
    """Up to `count` bytes from the start of a file, unpacked as `load_pickle` would, and as far as that works."""
    start = b""
    with path.open("rb") as file, suppress(Exception), _content(file) as stream:
        while len(start) < count:
            start += stream.read(1)
    return start


@contextmanager
def _content(file: IO[bytes]) -> Iterator[LimitedStream]:
    too_large = Refused(f"it decompresses to more than the limit of {MAX_DECOMPRESSED_BYTES:,} bytes")
    magic = file.read(4)
    file.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        with gzip.open(file) as unzipped:
            yield LimitedStream(unzipped, MAX_DECOMPRESSED_BYTES, too_large)
    elif magic == b"PK\x03\x04":
        with zipfile.ZipFile(file) as archive, archive.open("data") as member:
            if archive.getinfo("data").file_size > MAX_DECOMPRESSED_BYTES:
                raise too_large
            yield LimitedStream(member, MAX_DECOMPRESSED_BYTES, too_large)
    else:
        yield LimitedStream(file, os.fstat(file.fileno()).st_size, EOFError("it ends early"))


def save_pickle(path: StrPath, value: object, compress: bool = False) -> None:
    """Writes a pickle atomically. After any crash, `path` is either as it was or complete."""
    target = Path(path)
    try:
        with replacing(target) as file:
            if compress:
                file.write(gzip.compress(pickle.dumps(value, protocol=4), mtime=0))
            else:
                pickle.dump(value, file, protocol=4)
    except OSError as error:
        raise UserError(f"{target}: cannot be written: {error.strerror}. Free space or use another folder.") from error
