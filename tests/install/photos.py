"""Writes a folder of grey pictures in two classes, striped by rows or by columns: `photos.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

PICTURES, SIDE = 30, 28


def main(folder):
    random = np.random.default_rng(1)
    for name, shape in ("rows", (SIDE, 1)), ("columns", (1, SIDE)):
        Path(folder, name).mkdir(parents=True)
        for number in range(PICTURES):
            stripes = np.broadcast_to(random.integers(256, size=shape, dtype=np.uint8), (SIDE, SIDE))
            Image.fromarray(stripes).save(Path(folder, name, f"{number}.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
