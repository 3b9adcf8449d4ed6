"""Pictures of drawn shapes with their masks, as arrays and as files."""

from pathlib import Path

import numpy as np
from PIL import Image

TINTS = np.array([(60, 60, 60), (200, 60, 60), (60, 60, 200)])


def mask_of_boxes(rng, size=(32, 32), classes=3, box=10):
    """A box of each class but 0, side by side in a random order."""
    mask, width = np.zeros(size, np.uint8), size[1] // (classes - 1)
    for place, number in enumerate(rng.permutation(range(1, classes))):
        top, left = rng.integers(size[0] - box + 1), place * width + rng.integers(width - box + 1)
        mask[top : top + box, left : left + box] = number
    return mask


def picture_of(rng, mask):
    return (TINTS[mask] + rng.integers(-30, 31, (*mask.shape, 3))).astype(np.uint8)


def boxes(count, seed=0, **how):
    rng = np.random.default_rng(seed)
    masks = np.array([mask_of_boxes(rng, **how) for _ in range(count)])
    return picture_of(rng, masks), masks


def write(path, pixels, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def read(path):
    with Image.open(path) as image:
        return np.array(image)


def write_boxes(pictures, masks, sizes, seed=0, values=(0, 1, 2)):
    """Writes N.png into both folders, and gives the masks' classes."""
    rng = np.random.default_rng(seed)
    drawn = [mask_of_boxes(rng, size) for size in sizes]
    for number, mask in enumerate(drawn):
        write(Path(pictures, f"{number}.png"), picture_of(rng, mask))
        write(Path(masks, f"{number}.png"), np.array(values, np.uint8)[mask])
    return drawn
