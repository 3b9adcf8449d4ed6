"""Draws pictures of overlapping discs, boxes and triangles in random colours, and their masks.

python examples/segmentation/draw.py shapes
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COUNT, WIDTH, HEIGHT, SHAPES = 200, 192, 128, 6
CORNERS = {1: 60, 2: 4, 3: 3}  # by class


def scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    tints = rng.integers(20, 110, size=(3, 4, 3), dtype=np.uint8)
    picture = Image.fromarray(tints).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    mask = Image.new("L", picture.size)
    for number in rng.choice(list(CORNERS), SHAPES).tolist():
        x, y, radius, angle = rng.uniform((10, 10, 14, 0), (WIDTH - 10, HEIGHT - 10, 28, 360)).tolist()
        for image, fill in (picture, tuple(rng.integers(80, 256, size=3).tolist())), (mask, number):
            ImageDraw.Draw(image).regular_polygon((x, y, radius), CORNERS[number], angle, fill)
    return picture, mask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out, rng = parser.parse_args().out, np.random.default_rng(0)
    for number in range(COUNT):
        for name, image in zip(("images", "masks"), scene(rng), strict=True):
            (out / name).mkdir(parents=True, exist_ok=True)
            image.save(out / name / f"{number}.png")


if __name__ == "__main__":
    main()
