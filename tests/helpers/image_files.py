"""Image files whose pixels tell which they are, and what a batch folder holds."""

from pathlib import Path

import numpy as np
from PIL import Image

from providers import DataProvider, load_pickle


def save(path, pixels, kind="PNG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path, kind)
    return path


def class_folders(root, counts, first=0):
    """Grey images of 4x4, each of one value, which is also its name."""
    values = iter(range(first, 256))
    for name, count in counts.items():
        for _ in range(count):
            value = next(values)
            save(root / name / f"{value}.png", np.full((4, 4), value))
    return root


def meta_of(folder):
    return load_pickle(Path(folder, "batches.meta"))


def stored(folder, part, key):
    """The items of one list, over the batches of a part."""
    batches = (load_pickle(Path(folder, f"data_batch_{number}")) for number in meta_of(folder)["parts"][part])
    return [item for batch in batches for item in batch[key]]


def served(folder, part, **params):
    """A part's provider, and its matrices, joined."""
    numbers = list(meta_of(folder)["parts"][part])
    provider = DataProvider.get_instance(folder, numbers, type="", dp_params=params, test=True)
    return provider, [np.hstack(m) for m in zip(*(provider.get_next_batch()[2] for _ in numbers), strict=True)]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
