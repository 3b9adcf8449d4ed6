"""--save-preds: a batch's images in a tar file, named by how the net did on them."""

import io
import re
import tarfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpumodel.show.inference import BatchPredictor
from gpumodel.show.output import COMMAND
from providers.outputs import OutputPath

THRESHOLD = 0.5
CORRECT = "CORRECT"
IMAGES_AT_A_TIME = 256
LONGEST_RUN_NAME = 100


def save_predictions(
    predictor: BatchPredictor, folder: Path, run_name: str, only_errors: bool = False, force: bool = False
) -> Path:
    """Writes the batch's images, or its mistakes, and gives the file's path."""
    targets = predictor.known_targets()
    cases = np.arange(predictor.cases)
    verdicts, probs = _verdicts(predictor.probs(cases), targets > 0)
    if only_errors:
        cases = cases[verdicts != CORRECT]

    safe_name = re.sub(r"^[.-]|[^\w.-]", "_", run_name[:LONGEST_RUN_NAME])
    stem = f"{safe_name}_predictions_batch_{predictor.batchnum}"
    out = OutputPath(folder / f"{stem}.tar", COMMAND, force=force)
    with out.open() as file, tarfile.open(fileobj=file, mode="w") as archive:
        for first in range(0, len(cases), IMAGES_AT_A_TIME):
            part = cases[first : first + IMAGES_AT_A_TIME]
            for case, image in zip(part, predictor.images(part), strict=True):
                name = f"{verdicts[case]}_{probs[case]:.2f}_{predictor.batchnum}_{case:05d}_{targets[case].argmax()}"
                _add_png(archive, f"{stem}/{name}.png", image)
    return out.path


def _verdicts(probs: NDArray[np.float32], is_true: NDArray[np.bool_]) -> tuple[NDArray[np.str_], NDArray[np.float32]]:
    """Each case's verdict and a probability: of class 1 if there are two classes, and else of the likeliest."""
    if probs.shape[1] > 2:
        return np.where(is_true[np.arange(len(probs)), probs.argmax(axis=1)], CORRECT, "WRONG"), probs.max(axis=1)
    declared = probs[:, 1] > THRESHOLD
    return np.where(declared == is_true[:, 1], CORRECT, np.where(declared, "FALSE_POS", "FALSE_NEG")), probs[:, 1]


def _add_png(archive: tarfile.TarFile, name: str, image: NDArray[np.float32]) -> None:
    from PIL import Image

    png = io.BytesIO()
    Image.fromarray(np.rint(image * 255).astype(np.uint8)).save(png, "PNG")
    member = tarfile.TarInfo(name)
    member.size, member.mtime = png.tell(), int(time.time())
    png.seek(0)
    archive.addfile(member, png)
