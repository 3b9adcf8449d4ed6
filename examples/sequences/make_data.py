"""Stores the built-in example's images as sequences of 28 rows: python examples/sequences/make_data.py FOLDER"""

import argparse
import sys

import numpy as np
from numpy.typing import NDArray

from gpumodel import example
from gpumodel.errors import UserError
from providers import DataProvider, save_sequences

SIDE = 28
ROWS_IN_A_PIECE = 7
PIXEL_SPREAD = 90


def rows_and_labels(images: DataProvider, batches: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Of the provider's next batches. It has taken off the mean."""
    served = [images.get_next_batch()[2] for _ in range(batches)]
    pixels, labels = (np.hstack(matrices) for matrices in zip(*served, strict=True))
    return pixels.T.reshape(-1, SIDE, SIDE) / PIXEL_SPREAD, labels[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a new or empty folder")
    folder = parser.parse_args().folder
    images = DataProvider.get_instance(example.DEFAULTS["data_path"], type="cifar", test=True)
    train, test = rows_and_labels(images, 5), rows_and_labels(images, 1)
    names = images.batch_meta["label_names"]
    try:
        batches = save_sequences(folder, train=train, test=test, label_names=names, steps=ROWS_IN_A_PIECE)
    except UserError as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {folder}, with batches {batches['train']} to train on and {batches['test']} to test on")


if __name__ == "__main__":
    main()
