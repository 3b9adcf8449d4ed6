"""Many image files, with only a few of them in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from providers.datasets.parallel import map_items
from providers.decoding import UnreadableImage
from providers.recipe import Recipe, StoredImage, store_image, stored_pixels

Item = TypeVar("Item")


def decoded(
    files: Sequence[Path], recipe: Recipe, on_unreadable: Callable[[UnreadableImage], None] | None
) -> Iterator[tuple[int, StoredImage, NDArray[np.uint8]]]:
    """Each readable file's place in the list, what a batch would store of it, and the pixels of that."""

    def attempt(file: Path) -> tuple[StoredImage, NDArray[np.uint8]] | UnreadableImage:
        try:
            stored = store_image(file, recipe)
            return stored, stored_pixels(stored)
        except UnreadableImage as error:
            return error

    for place, result in enumerate(map_items(attempt, files)):
        if not isinstance(result, UnreadableImage):
            yield place, *result
        elif on_unreadable:
            on_unreadable(result)
        else:
            raise result


def in_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk
