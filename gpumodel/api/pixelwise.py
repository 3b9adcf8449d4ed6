"""The arrays and paths that `train` and `Model` take for masks and target pictures."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.experiments.pixelwise.run import PixelRequest, request_for_files
from gpumodel.experiments.transfer.photos import Preparation
from gpumodel.inference import InputError, as_numbers
from gpumodel.inference.pixelwise.answers import PixelPrediction
from gpumodel.inference.pixelwise.evaluation import pairs_to_score
from gpumodel.inference.pixelwise.tiling import Tiler
from providers.datasets.splitting import TEST, TRAIN
from providers.decoding import UnreadableImage
from providers.normalisation import WHITE
from providers.paths import expand_home
from providers.pixelwise.making import Asked, each_picture
from providers.pixelwise.pairing import Pair, Pairs
from providers.pixelwise.reading import RULES
from providers.pixelwise.task import UNPAIRED

_WANTED: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "shrink": ("a whole number from 1", lambda n: isinstance(n, Integral) and int(n) >= 1),
    "levels": ("black and white, such as (0, 4095)", lambda pair: np.shape(pair) == (2,) and pair[0] < pair[1]),
    "mask_values": (f"one of {', '.join(RULES)}", lambda word: word in RULES),
    "noise": (f"a number of shades, from 1 to {WHITE}", lambda x: isinstance(x, Real) and 1 <= float(x) <= WHITE),
}


def take_asked(settings: dict[str, Any], taken: Preparation, class_names: Sequence[str] | None) -> Asked:
    """Takes the options for masks and noise out of the settings, beside those that are `taken` already."""
    given = {field.name: settings.pop(field.name.replace("_", "-"), None) for field in fields(Asked)}
    for name, (wanted, fits) in _WANTED.items():
        if given[name] is not None and not fits(given[name]):
            raise InputError(f"The option {name.replace('_', '-')} is {given[name]!r}. Give {wanted}.")
    if given["ignore"] is not None:
        given["ignore"] = ",".join(map(str, np.atleast_1d(given["ignore"])))
    if given["levels"] is not None:
        given["levels"] = tuple(map(int, given["levels"]))
    names = given["class_names"] if class_names is None else class_names
    given["class_names"] = (
        None if names is None else list(map(str, names.split(",") if isinstance(names, str) else names))
    )
    return replace(Asked(**given), size=taken.size, test_share=taken.test_share)


def _as_path(given: object) -> Path | None:
    return expand_home(given) if isinstance(given, str | os.PathLike) else None


def _require_alike(x: object, targets: object) -> None:
    if targets is not None and bool(_as_path(x)) != bool(_as_path(targets)):
        raise InputError("Give the pictures and their masks or targets both as folders, or both as arrays.")


def pixel_request(kind: str, x: Any, targets: Any, test: Any, asked: Asked, model: str | None) -> PixelRequest:
    """`test` is a pair of arrays, or for pictures that are their own targets one array."""
    _require_alike(x, targets)
    if folder := _as_path(x):
        if test is not None:
            raise InputError(f"{x} is a folder, which has its own parts. Leave out test.")
        return request_for_files(kind, folder, _as_path(targets), asked, model)
    found = _array_pairs(x, targets, TRAIN)
    if test is not None:
        if kind not in UNPAIRED and len(test) != 2:
            raise InputError("test must be a pair: the pictures, and their masks or targets.")
        pictures, wanted = (test, None) if kind in UNPAIRED else test
        found += _array_pairs(pictures, wanted, TEST)
    return PixelRequest(kind, Pairs("x", found), [], asked, model)


def _pictures(given: Any, name: str) -> list[NDArray[Any]]:
    """Takes an array with the cases on axis 0, or a list of arrays of any sizes."""
    if isinstance(given, list | tuple):
        pictures = [as_numbers(picture, f"{name}[{place}]") for place, picture in enumerate(given)]
    else:
        array = as_numbers(given, name)
        if array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3)):
            raise InputError(
                f"{name} has shape {array.shape}. Give (cases, height, width, ...): for one, {name}[None]."
            )
        pictures = list(array)
    if not pictures or not all(picture.size for picture in pictures):
        raise InputError(f"{name} is empty, or holds an empty picture. Give pictures.")
    return pictures


def _array_pairs(x: Any, targets: Any, part: str) -> list[Pair]:
    own, other = (f"{'test ' * (part == TEST)}{name}" for name in "xy")
    pictures = _pictures(x, own)
    wanted: Sequence[NDArray[Any] | None] = [None] * len(pictures) if targets is None else _pictures(targets, other)
    if len(wanted) != len(pictures):
        raise InputError(
            f"{own} has {len(pictures):,} pictures and {len(wanted):,} masks or targets. Give one for each."
        )
    both = enumerate(zip(pictures, wanted, strict=True))
    return [Pair(f"{own}[{place}]", picture, f"{other}[{place}]", target, part) for place, (picture, target) in both]


def pairs_from(tiler: Tiler, x: Any, y: Any) -> Pairs:
    """What `Model.evaluate` is to score."""
    _require_alike(x, y)
    if x is None or _as_path(x):
        return pairs_to_score(tiler, _as_path(x), _as_path(y))
    if y is None and tiler.task.kind not in UNPAIRED:
        raise InputError("Give the pictures' masks or targets as y.")
    return Pairs("x", _array_pairs(x, y, TRAIN))


def predict_arrays(tiler: Tiler, x: Any) -> PixelPrediction:
    """Pictures come back on the scale of 0 to 1 if they were given as floats."""
    pictures = _pictures(x, "x")
    if len({picture.shape[:2] for picture in pictures}) > 1:
        raise InputError("x: the pictures differ in size. Give them one at a time, or to predict_picture.")
    decoded = ((place, tiler.task.pictures.read(picture, f"x[{place}]")) for place, picture in enumerate(pictures))
    values = np.empty((len(pictures), *pictures[0].shape[:2], tiler.task.outputs), np.float32)
    for place, own in tiler.values(decoded):
        values[place] = own
    return _prediction(tiler, values, 1 if pictures[0].dtype.kind == "f" else WHITE)


def predict_each(
    tiler: Tiler, files: Sequence[Path], on_unreadable: Callable[[UnreadableImage], None] | None
) -> Iterator[tuple[list[Path], PixelPrediction]]:
    pairs = [Pair(str(file), file) for file in files]
    pictures = each_picture(tiler.task, pairs, None, on_unreadable)
    return (([Path(pair.name)], _prediction(tiler, values[None], WHITE)) for pair, values in tiler.values(pictures))


def predict_one(tiler: Tiler, picture: Any) -> NDArray[np.uint8]:
    path, reading = _as_path(picture), tiler.task.reading
    pixels = tiler.task.pictures.read(path or as_numbers(picture, "The picture"), str(path or "The picture"))
    [(_, result)] = tiler.decided([(None, pixels)])
    return reading.numbers[result[..., 0]] if reading else result


def _prediction(tiler: Tiler, values: NDArray[np.float32], white: int) -> PixelPrediction:
    if reading := tiler.task.reading:
        return PixelPrediction(values, tiler.model.class_names, reading.numbers)
    return PixelPrediction(values.clip(0, WHITE) * np.float32(white / WHITE), (), None, white)
