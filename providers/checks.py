"""Turns whatever a provider returned into what the engine reads, or says what is wrong with it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.arrays import as_numbers, cases_first, require_numbers
from providers.errors import DataProviderException
from providers.pixels import ARRAY_TYPES, MixedLabels, PixelBatch
from providers.tasks import CLASSES, COSTS, REGRESSION

Matrix = PixelBatch | MixedLabels | NDArray[np.float32]

ROUNDING = 1e-4


def conform(matrices: object, dims: Mapping[int, int], where: str) -> list[Matrix]:
    """Private, Fortran-ordered float32 (dims, cases) copies, so that a provider may reuse its buffers.

    `dims` gives the rows of the matrices that the net reads. The others keep their places and are not searched
    for NaN; one that is no matrix of numbers, such as a list of file names, comes back with no rows.
    """
    if not isinstance(matrices, list | tuple):
        raise DataProviderException(
            f"{where}: the provider returned a {type(matrices).__name__}, but a net needs a list of matrices, "
            "such as [images, labels]. Use another --data-provider, or override get_next_batch."
        )
    if (last := max(dims, default=0)) >= len(matrices):
        raise DataProviderException(
            f"{where}: the net reads dataIdx={last}, but the provider returned only {len(matrices)} matrices, "
            "which count from 0."
        )
    read = {index: _read_matrix(matrices[index], rows, f"{where}, matrix {index}") for index, rows in dims.items()}
    first = min(read, default=0)
    cases = read[first].shape[1] if read else np.shape(matrices[0])[-1]
    result = [read[index] if index in read else _spare_matrix(matrix, cases) for index, matrix in enumerate(matrices)]
    for index, matrix in enumerate(result):
        if matrix.shape[1] != cases:
            raise DataProviderException(
                f"{where}: matrix {first} has {cases} cases, but matrix {index} has {matrix.shape[1]}. "
                "Every matrix needs one column for each case."
            )
    return result


def check_labels(matrix: NDArray[Any], classes: int, where: str) -> None:
    labels = matrix.ravel(order="F")
    fractional = labels != np.rint(labels)
    wrong = fractional | (labels < 0) | (labels >= classes)
    if not wrong.any():
        return
    case = int(wrong.argmax())
    label = float(labels[case])
    place = f"{where}, case {case // (len(matrix) if matrix.ndim == 2 else 1)}: the label {label:g}"
    if fractional[case]:
        raise DataProviderException(
            f"{place} is not a whole number. cost.logreg reads class numbers. To predict amounts, {COSTS[REGRESSION]}."
        )
    if labels.min() >= 1 and labels.max() == classes:
        cure = "These labels seem to count from 1; count from 0."
    elif label == -1:
        cure = "If -1 marks an unlabelled case, label it or leave it out."
    else:
        cure = "Correct the label, or give the net more outputs."
    raise DataProviderException(f"{place} is outside 0 to {classes - 1}, the range for {classes} classes. {cure}")


def check_label_maps(maps: NDArray[Any], classes: int, ignored: int | None, where: str) -> None:
    """Raises unless (pixels, cases) hold only class numbers, and the one that is ignored."""
    fits = (maps == np.rint(maps)) & (maps >= 0) & (maps < classes)
    if not (wrong := ~fits if ignored is None else ~fits & (maps != ignored)).any():
        return
    case, pixel = np.argwhere(wrong.T)[0]
    raise DataProviderException(
        f"{where}, case {case}: the label {maps[pixel, case]:g} at place {pixel} is none of the {classes} classes, "
        f"0 to {classes - 1}. Correct it, or give the net more classes. If it marks places that do not count, "
        "give it to the cost as ignore=."
    )


def check_probabilities(targets: NDArray[Any], cost: str, where: str) -> None:
    """Raises if (outputs, cases) targets leave 0 to 1, where a cross-entropy falls without end."""
    if targets.min() >= -ROUNDING and targets.max() <= 1 + ROUNDING:
        return
    case, row = np.argwhere(((targets < -ROUNDING) | (targets > 1 + ROUNDING)).T)[0]
    are_classes = len(targets) == 1 and targets.min() >= 0 and not (targets % 1).any()
    raise DataProviderException(
        f"{where}, case {case}: the target {targets[row, case]:g} is outside 0 to 1, but {cost} reads probabilities. "
        + f"For class numbers, {COSTS[CLASSES]}. " * bool(are_classes)
        + f"To predict amounts, {COSTS[REGRESSION]}."
    )


def _read_matrix(value: object, rows: int, where: str) -> Matrix:
    if isinstance(value, PixelBatch):
        _check_shape(value.shape, rows, where)
        return checked_pixels(value, where)
    if isinstance(value, MixedLabels):
        _check_shape(value.shape, rows, where)
        return MixedLabels(_read_floats(value.rows, 3, where))
    return _read_floats(value, rows, where)


def _read_floats(value: object, rows: int, where: str) -> NDArray[np.float32]:
    array = require_numbers(value, where)
    if array.ndim == 1:
        array = array[None, :]
    if array.ndim == 2 and len(array) != rows and array.shape[1] == rows:
        array = array.T
    _check_shape(array.shape, rows, where)
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = _private_copy(array)
        if array.dtype.kind == "f" and not np.isfinite(matrix.sum()):  # one pass and no memory, when all is well
            _check_finite(matrix, where)
    return matrix


def _spare_matrix(value: object, cases: int) -> Matrix:
    if isinstance(value, PixelBatch | MixedLabels):
        return value
    array = as_numbers(value)
    if array is None or array.ndim not in (1, 2) or array.size == 0:
        return np.empty((0, cases), np.float32, order="F")
    array = np.atleast_2d(array)
    return _private_copy(array.T if array.shape[1] != cases and len(array) == cases else array)


def _private_copy(array: NDArray[Any]) -> NDArray[np.float32]:
    return cases_first(array, 1, np.float32)[:, :, 0].T


def _check_shape(shape: tuple[int, ...], rows: int, where: str) -> None:
    if 0 in shape:
        raise DataProviderException(f"{where}: the batch is empty. Make it again, or leave it out of the range.")
    if len(shape) != 2 or shape[0] != rows:
        raise DataProviderException(
            f"{where}: has shape {shape}, but the net reads {rows} values for each case. "
            f"Return ({rows}, cases), or correct get_data_dims or the meta."
        )


def _check_finite(matrix: NDArray[np.float32], where: str) -> None:
    if len(found := np.flatnonzero(~np.isfinite(matrix).all(axis=0))):
        column = matrix[:, found[0]]
        row = int(np.isfinite(column).argmin())
        raise DataProviderException(
            f"{where}, case {found[0]}: value {row} is {'NaN' if np.isnan(column[row]) else 'infinite'}. "
            "Correct the data, or leave the case out."
        )


def checked_pixels(batch: PixelBatch, where: str) -> PixelBatch:
    """A copy that no provider will change."""
    pixels = batch.pixels
    need = batch.shape_problem()
    if need or pixels.dtype != np.uint8 or pixels.shape[3] != batch.mean.shape[2]:
        need = need or "uint8 pixels, with as many channels as the mean"
        raise DataProviderException(f"{where}: a PixelBatch needs {need}.")
    _check_geometry(batch, where)
    if not all(np.isfinite(part).all() for part in (batch.mean, batch.scale, batch.tint) if part is not None):
        raise DataProviderException(f"{where}: the mean, the tint or the scale holds NaN or infinity.")
    if not all(np.isfinite(part).all() for part in (batch.colours, batch.opacities) if part is not None):
        raise DataProviderException(f"{where}: the colours or the opacities hold NaN or infinity.")
    copies: dict[str, Any] = {
        name: np.array(array, kind, order="C")
        for name, kind in ARRAY_TYPES.items()
        if name != "pixels" and (array := getattr(batch, name)) is not None
    }
    may_change = pixels.flags.writeable and not batch.resident
    return replace(batch, pixels=pixels.copy() if may_change else np.ascontiguousarray(pixels), **copies)


def _check_geometry(batch: PixelBatch, where: str) -> None:
    stored, crop = np.array(batch.pixels.shape[1:3]), np.array(batch.mean.shape[:2])
    reach = (stored - 1) * (batch.border != "none")  # one reflection's worth
    if batch.sizes is not None:
        _check_limits(batch.sizes, 1, stored + 2 * reach, "size {} (height, width)", where)
    last_corner = stored + reach - (crop if batch.sizes is None else batch.sizes)
    largest = np.insert(last_corner, [0, 2], [len(batch.pixels) - 1, 1], axis=-1)
    smallest = [0, *-reach, 0] if reach.any() else 0
    _check_limits(batch.placements, smallest, largest, "placement {} (image, top, left, mirror)", where)
    if batch.cutouts is not None:
        _check_boxes(batch.cutouts, crop, where)
    if batch.blends is not None:
        _check_limits(batch.blends[:, :2], 0, len(batch.placements) - 1, "blend's crops {}", where)
        _check_boxes(batch.blends[:, 2:], crop, where)


def _check_boxes(boxes: NDArray[Any], crop: NDArray[Any], where: str) -> None:
    largest = np.hstack([boxes[:, 2:], np.broadcast_to(crop, (len(boxes), 2))])
    _check_limits(boxes, 0, largest, "box {} (top, left, bottom, right)", where)


def _check_limits(rows: NDArray[Any], smallest: Any, largest: Any, title: str, where: str) -> None:
    """Raises for a row outside the limits. `largest` may differ from row to row."""
    inside = (rows >= smallest) & (rows <= largest)
    if not inside.all():
        case = int(inside.all(axis=1).argmin())
        raise DataProviderException(
            f"{where}, case {case}: the {title.format(rows[case].tolist())} must lie between "
            f"{np.asarray(smallest).tolist()} and {np.broadcast_to(largest, rows.shape)[case].tolist()}."
        )
