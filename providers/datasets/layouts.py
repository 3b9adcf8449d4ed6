"""Tells what the axes of an array of cases are: those of vectors, of images or of signals."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from providers.errors import UserError
from providers.sides import picture_size_text

# n counts the cases; h and w are an image's height and width, l is a signal's length, and c the channels.
LAYOUTS = ("nhwc", "nchw", "nhw", "nlc", "ncl", "nl")
SIGNAL_KEY = "signals"  # of a meta whose cases are signals, stored as images of one row

_SHORTEST_SIGNAL = 16
_FEW_CHANNELS = 16
_CASES_LOOKED_AT = 100


class ArrayLayout(NamedTuple):
    axes: str  # one of LAYOUTS, or "nc" for vectors
    note: str = ""  # says how the shape was read, where it could have meant something else

    @property
    def is_signal(self) -> bool:
        return "l" in self.axes

    def planes(self, array: NDArray[Any], where: str) -> NDArray[Any]:
        """The array as (cases, channels, height, width). A vector is one pixel, and a signal one row."""
        if array.ndim != len(self.axes):
            raise UserError(f"{where}: has shape {array.shape}, but the layout {self.axes} has {len(self.axes)} axes.")
        axes = self.axes.replace("l", "w")
        missing = [axis for axis in "chw" if axis not in axes]
        whole = array.reshape(*array.shape, *[1] * len(missing))
        return whole.transpose([[*axes, *missing].index(axis) for axis in "nchw"])


def layout_of_three_axes(array: NDArray[Any], option: str, may_be_signals: bool = True) -> ArrayLayout:
    """Grey images and signals both have three axes. Only signals are far longer than they are wide.

    `option` is how the user names a layout, with {} in its place.
    """
    channels, length = sorted(array.shape[1:])
    are_pixels = array.dtype == np.uint8 and channels > 4 and array[:_CASES_LOOKED_AT].max() > 1
    is_long = length >= max(_SHORTEST_SIGNAL, channels * (3 if channels <= _FEW_CHANNELS else 8))
    signals = "nlc" if array.shape[1] >= array.shape[2] else "ncl"
    as_signals = f"signals of {length:,} steps with {channels:,} channel{'s' * (channels != 1)}"
    as_images = f"grey images of {picture_size_text(*array.shape[1:])}"
    if is_long and may_be_signals and not are_pixels:
        reason = "since one side is so much the longer"
        return ArrayLayout(
            signals, f"The cases are read as {as_signals}, {reason}. For {as_images}, give {option.format('nhw')}."
        )
    if are_pixels or channels == length:
        return ArrayLayout("nhw")
    return ArrayLayout("nhw", f"The cases are read as {as_images}. For {as_signals}, give {option.format(signals)}.")
