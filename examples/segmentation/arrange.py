"""Copies the 30 labelled slices of ISBI 2012 into two folders: the first 24 to train on, and the last six to test on.

    python examples/segmentation/arrange.py unet/data/membrane/train membranes

Neighbouring slices look alike, so a random split would flatter the net.
"""

import argparse
import shutil
from pathlib import Path

SLICES, TRAINED_ON = 30, 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the folder with image/ and label/")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for number in range(SLICES):
        for theirs, ours in ("image", "images"), ("label", "masks"):
            folder = args.out / ours / ("train" if number < TRAINED_ON else "test")
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(args.source / theirs / f"{number}.png", folder)


if __name__ == "__main__":
    main()
