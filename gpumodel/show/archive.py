"""--save-preds: a batch's images in a tar file, named by how the net did on them."""

import io
import re
import tarfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpumodel.show.errors import ShowNetError
from gpumodel.show.inference import BatchPredictor
from providers.atomic import writing

THRESHOLD = 0.5
IMAGES_AT_A_TIME = 256
LONGEST_RUN_NAME = 100


def save_predictions(predictor: BatchPredictor, folder: Path, run_name: str, only_errors: bool = False) -> Path:
    """The question is whether an image is of class 1."""
    targets = predictor.known_targets()
    cases = np.arange(predictor.cases)
    probs = predictor.probs(cases)[:, 1]
    declared, actual = probs > THRESHOLD, targets[:, 1] > 0
    verdicts = np.where(declared == actual, "CORRECT", np.where(declared, "FALSE_POS", "FALSE_NEG"))
    if only_errors:
        cases = cases[declared != actual]

    safe_name = re.sub(r"^[.-]|[^\w.-]", "_", run_name[:LONGEST_RUN_NAME])
    stem = f"{safe_name}_predictions_batch_{predictor.batchnum}"
    path = folder / f"{stem}.tar"
    with writing(path, ShowNetError) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for first in range(0, len(cases), IMAGES_AT_A_TIME):
            part = cases[first : first + IMAGES_AT_A_TIME]
            for case, image in zip(part, predictor.images(part), strict=True):
                name = f"{verdicts[case]}_{probs[case]:.2f}_{predictor.batchnum}_{case:05d}_{targets[case].argmax()}"
                _add_png(archive, f"{stem}/{name}.png", image)
    return path


def _add_png(archive: tarfile.TarFile, name: str, image: NDArray[np.float32]) -> None:
    from PIL import Image

    png = io.BytesIO()
    Image.fromarray(np.rint(image * 255).astype(np.uint8)).save(png, "PNG")
    member = tarfile.TarInfo(name)
    member.size, member.mtime = png.tell(), int(time.time())
    png.seek(0)
    archive.addfile(member, png)
