"""Finds the inputs and the labels of each part in .npy and .npz files."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from providers.datasets.splitting import PART_NAMES, TRAIN, part_named_in
from providers.errors import UserError
from providers.paths import visible_entries

_INPUT_WORDS = {"x", "images", "image", "imgs", "data", "inputs", "features"}
_LABEL_WORDS = {"y", "labels", "label", "targets", "target"}
_UNNAMED = {"arr_0": "x", "arr_1": "y"}  # from np.savez(file, x, y)
_CLASS_NAMES = ("label_names", "class_names", "target_names", "classes")


class Stored(NamedTuple):
    where: str
    array: NDArray[Any]  # mapped, not read


class Arrays(NamedTuple):
    parts: dict[str, tuple[Stored, Stored]]  # inputs and labels, by a value of PART_NAMES
    names: list[str] | None


def find_arrays(src: Path, labels: Path | None, scratch: Path) -> Arrays:
    """Finds each part's inputs and labels.

    `src` is an .npz file or a folder of .npy files, with names such as x_train; or one .npy file beside `labels`.
    """
    if labels:
        return Arrays({TRAIN: (_mapped(str(src), src), _mapped(str(labels), labels))}, None)
    if src.is_dir():
        files = {file.stem: (str(file), file) for file in visible_entries(src) if file.suffix.lower() == ".npy"}
    else:
        files = _unpacked(src, scratch)

    inputs: dict[str, Stored] = {}
    outputs: dict[str, Stored] = {}
    for name, file in files.items():
        words = _words(_UNNAMED.get(name, name))
        part = part_named_in(" ".join(words)) or TRAIN
        role = words - set(PART_NAMES)
        if role and (role <= _INPUT_WORDS or role <= _LABEL_WORDS):
            found = inputs if role <= _INPUT_WORDS else outputs
            if part in found:
                raise UserError(f"{src}: {found[part].where} and {name} could both be meant. Keep one of them.")
            found[part] = _mapped(*file)
    if TRAIN not in inputs or inputs.keys() != outputs.keys():
        raise UserError(
            f"{src}: holds the arrays {list(files)}. Name them x and y, or x_train, y_train, x_test and y_test."
        )
    names = next((as_texts(_mapped(*files[key]).array) for key in _CLASS_NAMES if key in files), None)
    return Arrays({part: (inputs[part], outputs[part]) for part in inputs}, names)


def inputs_in(file: Path, scratch: Path) -> list[Stored]:
    """The array of an .npy file, or those of an .npz file. If some of these are named as inputs, only they count."""
    if file.suffix.lower() != ".npz":
        return [_mapped(str(file), file)]
    files = _unpacked(file, scratch)
    named = [each for name, each in files.items() if _words(name) & _INPUT_WORDS and not _words(name) & _LABEL_WORDS]
    return [_mapped(*each) for each in named or files.values()]


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.casefold()))


def as_texts(array: NDArray[Any]) -> list[str]:
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.ravel().tolist()]


def _unpacked(src: Path, scratch: Path) -> dict[str, tuple[str, Path]]:
    """Unpacks an archive's arrays to files, which can be mapped. NumPy would read a member into memory whole."""
    files = {}
    try:
        with zipfile.ZipFile(src) as archive:
            if sum(member.file_size for member in archive.infolist()) > shutil.disk_usage(scratch).free:
                raise UserError(f"{src}: there is no room to unpack it in --out. Free space, or choose another.")
            for index, member in enumerate(archive.namelist()):
                name, file = member.removesuffix(".npy"), scratch / f"{index}.npy"
                with archive.open(member) as packed, file.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                files[name] = f"{src}: {name}", file
    except (zipfile.BadZipFile, EOFError, RuntimeError, zlib.error) as error:
        raise UserError(
            f"{src}: not an .npz file, or a damaged one. With an .npy file, name that of its labels with --labels."
        ) from error
    return files


def _mapped(where: str, file: Path) -> Stored:
    try:
        return Stored(where, np.asarray(np.lib.format.open_memmap(file, "r")))
    except OSError:
        raise
    except Exception as error:  # a damaged header can make NumPy's parser raise nearly anything
        raise UserError(
            f"{where}: not an .npy file of numbers or text ({error}). Save it again with np.save; "
            "convert an array of objects first, with astype(str) or astype(float)."
        ) from error
