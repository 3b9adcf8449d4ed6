"""Checks a `PixelBatch`, with messages for the person who wrote its provider."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException
from providers.pixels import ARRAY_TYPES, PixelBatch


def checked_pixels(batch: PixelBatch, where: str) -> PixelBatch:
    """A copy that no provider will change."""
    pixels = batch.pixels
    need = batch.misfit()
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
    """`largest` may differ from row to row."""
    inside = (rows >= smallest) & (rows <= largest)
    if not inside.all():
        case = int(inside.all(axis=1).argmin())
        raise DataProviderException(
            f"{where}, case {case}: the {title.format(rows[case].tolist())} must lie between "
            f"{np.asarray(smallest).tolist()} and {np.broadcast_to(largest, rows.shape)[case].tolist()}."
        )
