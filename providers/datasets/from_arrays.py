"""Makes a batch folder from NumPy arrays of images, signals or vectors."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.datasets.array_labels import read_labels
from providers.datasets.assembling import shape_entries
from providers.datasets.cases import Case, new_spool
from providers.datasets.csv_labels import LabelFormat
from providers.datasets.label_rules import Asker
from providers.datasets.layouts import SIGNAL_KEY, ArrayLayout, layout_of_three_axes
from providers.datasets.listing import Labelling, Warn, write_labelled
from providers.datasets.numpy_files import Stored, find_arrays
from providers.datasets.parallel import with_progress
from providers.datasets.splitting import Division
from providers.errors import UserError
from providers.folder import Meta
from providers.recipe import Recipe
from providers.tasks import LABELS, REGRESSION

_MOST_CHANNELS_TO_GUESS = 4
_VALUES_AT_A_TIME = 1 << 22


def make_arrays(
    src: Path, labels: Path | None, said: LabelFormat, layout: str | None, division: Division, folder: Path, warn: Warn
) -> Meta:
    with TemporaryDirectory(dir=folder) as scratch, new_spool(folder) as spool:
        arrays = find_arrays(src, labels, Path(scratch))
        inputs = [stored for stored, _ in arrays.parts.values()]
        for stored in inputs:
            _check_inputs(stored)
        layouts = [_named_layout(stored, layout) if layout else _likely_layout(stored) for stored in inputs]
        if layouts[0].note:
            warn(layouts[0].note)
        inputs = [Stored(where, own.planes(array, where)) for (where, array), own in zip(inputs, layouts, strict=True)]
        outputs = [stored for _, stored in arrays.parts.values()]
        _check_shapes(inputs, outputs)
        labelling = _labelling(outputs, said, arrays.names)
        channels, height, width = inputs[0].array.shape[1:]
        fitting = [_fits_bytes(stored) for stored in inputs]
        as_bytes = all(fitting) and min(height, width) > 1

        given = [part for part, stored in zip(arrays.parts, inputs, strict=True) for _ in range(len(stored.array))]
        rows = (row for stored in inputs for row in _rows(stored, np.uint8 if as_bytes else np.float32))
        counted = with_progress(rows, "reading", len(given), "cases")
        for (data, place), label in zip(counted, labelling.labels, strict=True):
            spool.append(Case(data, label, {"paths": place}))
        meta = {
            "dp_type": "cifar",
            "task": labelling.task,
            "label_names": labelling.names,
            "recipe": Recipe(height, width, channels).describe() if as_bytes and channels in (1, 3) else None,
            **shape_entries(channels, height, width),
            **({SIGNAL_KEY: True} if layouts[0].is_signal else {}),
        }
        return write_labelled(spool, given, meta, division, folder, warn)


def _check_inputs(stored: Stored) -> None:
    where, array = stored
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3, 4) or not array.size:
        raise UserError(
            f"{where}: holds {array.dtype} of shape {array.shape}. Inputs are numbers of shape (cases, values), "
            "(cases, length, channels), (cases, height, width), or that with an axis of channels."
        )


def _named_layout(stored: Stored, axes: str) -> ArrayLayout:
    """Vectors and grey images have no axis of channels, so for them either order of an image's axes will do."""
    if len(axes) == 4 > stored.array.ndim:
        return ArrayLayout("nc" if stored.array.ndim == 2 else "nhw")
    return ArrayLayout(axes)


def _likely_layout(stored: Stored) -> ArrayLayout:
    where, array = stored
    if array.ndim < 4:
        return ArrayLayout("nc") if array.ndim == 2 else layout_of_three_axes(array, "--layout {}")
    first, last = (array.shape[axis] <= _MOST_CHANNELS_TO_GUESS for axis in (1, 3))
    if first == last:
        raise UserError(f"{where}: the shape {array.shape} leaves the channels' axis open. Give --layout.")
    return ArrayLayout("nchw" if first else "nhwc")


def _check_shapes(inputs: list[Stored], outputs: list[Stored]) -> None:
    for images, labels in zip(inputs, outputs, strict=True):
        if labels.array.ndim not in (1, 2) or len(labels.array) != len(images.array) or not labels.array.size:
            raise UserError(
                f"{labels.where}: has shape {labels.array.shape}, but {images.where} has {len(images.array)} cases. "
                "Give a label, or a row of them, for each."
            )
        for own, first in (images, inputs[0]), (labels, outputs[0]):
            if np.squeeze(own.array[0]).shape != np.squeeze(first.array[0]).shape:
                raise UserError(f"{own.where}: its cases have another shape than those of {first.where}. Match them.")


def _fits_bytes(stored: Stored) -> bool:
    """Whether all values are whole numbers from 0 to 255. Refuses those that float32 cannot hold."""
    array, fits = stored.array, True
    step = max(_VALUES_AT_A_TIME // array[0].size, 1)
    for start in range(0, 0 if array.dtype == np.uint8 else len(array), step):
        with np.errstate(over="ignore"):
            values = array[start : start + step].astype(np.float32)
        _check_finite(values, stored.where, start)
        fits = fits and bool((values == np.clip(np.rint(values), 0, 255)).all())
    return fits


def _check_finite(values: NDArray[Any], where: str, first_case: int = 0) -> None:
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        raise UserError(f"{where}: case {first_case + finite.argmin()} holds NaN or infinity. Correct or remove it.")


def _rows(stored: Stored, dtype: type[np.generic]) -> Iterator[tuple[NDArray[Any], str]]:
    for index, case in enumerate(stored.array):
        yield case.astype(dtype).ravel(), f"{stored.where}[{index}]"


def _labelling(outputs: list[Stored], said: LabelFormat, names: list[str] | None) -> Labelling:
    for stored in outputs:
        if stored.array.dtype.kind == "f":
            _check_finite(stored.array, stored.where)
    labels = np.concatenate([stored.array.reshape(len(stored.array), -1) for stored in outputs])
    task, names, values = read_labels(labels, said.task, names, Asker(outputs[0].where), said.separator)
    if task == LABELS:
        return Labelling(task, names, [np.flatnonzero(row).tolist() for row in values])
    return Labelling(task, names, values.astype(np.float64 if task == REGRESSION else int).tolist())
