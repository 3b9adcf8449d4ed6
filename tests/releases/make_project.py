"""Packs a tiny project as a release writes it, with the figures that the release gives for it.

    python make_project.py CHECKOUT ARCHIVE.tar.gz

CHECKOUT holds the release, built. An archive is made once, and never again: it stands for what users have stored.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

LAYERS = """
[data] type=data dataIdx=0 [labels] type=data dataIdx=1
[conv] type=conv inputs=data filters=4 filterSize=3 stride=2 padding=1 initW=0.01
[norm] type=batchnorm inputs=conv neuron=relu
[out] type=fc inputs=norm outputs=3 initW=0.05 [probs] type=softmax inputs=out
[logprob] type=cost.logreg inputs=labels,probs
"""
PARAMS = "[DEFAULT] epsW=0.002 epsB=0.002 momW=0.9 momB=0.9 coeff=1"
TRAINING = "--data-path data --layer-def layers.cfg --layer-params params.cfg --train-range 1-2 --test-range 3-4"
TRAINING += " --mini 4 --seed 1 --epochs 2 --test-freq 2 --precision fp32 --device cpu --threads 1"
COMMANDS = [
    "make-data images --src photos --out data --size 8 --per-batch 12 --test-share 0.5",
    f"train {TRAINING} --save-file runs/plain",
    f"train {TRAINING} --save-file runs/steered --metric logprob[0] --test-one 1 --set *.optimizer=adamw",
    f"sweep {TRAINING} --out grid --vary out.wc 0 5",
    f"lottery {TRAINING} --out tickets --sparsity 0.5",
    "train --load-file runs/plain --device cpu --write-features out --feature-path features",
    "predict runs/plain/2.2 photos --out expected/plain.csv --csv-style plain --device cpu",
    "train --load-file runs/plain --epochs 3 --save-file expected/resumed --device cpu --threads 1",
]


def write_sources() -> None:
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(16):
            pixels = rng.integers(4, size=(8, 8, 3)) * 50 + 40 * (np.arange(3) == channel)
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{number}.png")
    for name, text in ("layers.cfg", LAYERS), ("params.cfg", PARAMS):
        Path(name).write_text("\n".join(text.split()) + "\n")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(checkout: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_sources()
        for command in COMMANDS:
            words = [sys.executable, "-m", "gpumodel", *command.split()]
            subprocess.run(words, check=True, env=os.environ | {"PYTHONPATH": str(checkout)})
        for path in [*Path().rglob("*.log"), *Path().rglob("run.json")]:
            path.write_text(path.read_text().replace(sys.executable, "python").replace(str(checkout), "gpumodel"))
        with tarfile.open(archive, "w:gz") as packed:
            for path in sorted(Path().iterdir()):
                packed.add(path, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
