"""Trains the starter net on a set of the UCR/UEA time series archive: python examples/signals/train.py FOLDER/NAME"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gpumodel


def read_part(path: Path) -> tuple[NDArray[np.float32], list[str]]:
    """Gives (cases, length, channels) and the labels. A .ts file has a line for each case: `1,2,3:4,5,6:label`."""
    rows = [line.split(":") for line in path.read_text("utf-8").partition("@data")[2].split()]
    signals = np.array([[channel.split(",") for channel in row[:-1]] for row in rows], np.float32)
    return signals.transpose(0, 2, 1), [row[-1] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has NAME_TRAIN.ts and NAME_TEST.ts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train, test = (read_part(args.folder / f"{args.folder.name}_{part}.ts") for part in ("TRAIN", "TEST"))
    model = gpumodel.train(*train, seed=args.seed)
    print(model.evaluate(*test))


if __name__ == "__main__":
    main()
