"""Reads pickle files without running code from them, and writes them atomically."""

import gzip
import os
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from providers.atomic import replacing
from providers.errors import UserError
from providers.unpickler import AllowListUnpickler, LimitedStream, Refused

MAX_DECOMPRESSED_BYTES = 4 << 30

StrPath = str | os.PathLike[str]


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
    """After any crash, `path` is either as it was or complete."""
    target = Path(path)
    try:
        with replacing(target) as file:
            if compress:
                file.write(gzip.compress(pickle.dumps(value, protocol=4), mtime=0))
            else:
                pickle.dump(value, file, protocol=4)
    except OSError as error:
        raise UserError(f"{target}: cannot be written: {error.strerror}. Free space or use another folder.") from error
