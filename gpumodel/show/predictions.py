"""A test batch's predictions: a few images above their likeliest classes, or all of them in a tar file."""

import io
import math
import re
import tarfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference import Predictor
from gpumodel.inference.batches import BatchChecker, as_floats
from gpumodel.inference.head import THRESHOLD, two_classes
from gpumodel.net import Layer, Net
from gpumodel.net.errors import quoted
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.show.output import COMMAND, LITERAL, ShowNetError, pick_layer
from gpumodel.text import one_line
from providers.outputs import OutputPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

COLUMNS = 4
CASES_SHOWN = 2 * COLUMNS
CLASSES_SHOWN = 5
LONGEST_NAME = 22
TRUE_COLOUR = "#f4857d"  # pale enough for black text on top
OTHER_COLOUR = "#8ab8ee"
CORRECT = "CORRECT"
IMAGES_AT_A_TIME = 256
LONGEST_RUN_NAME = 100


@dataclass(frozen=True)
class Predictions:
    """What `draw_predictions` shows."""

    title: str
    images: NDArray[np.float32]  # in 0..1: (cases, height, width, 3), or (cases, height, width) for grey
    probs: NDArray[np.float32]  # (cases, classes)
    targets: NDArray[np.float32]  # (cases, classes): above 0 at the true classes
    class_names: Sequence[str]


def draw_predictions(figure: "Figure", shown: Predictions) -> None:
    """Draws the cases of `BatchPredictor.sample` on a Matplotlib figure."""
    rows = math.ceil(len(shown.images) / COLUMNS)
    figure.set_size_inches(11, 0.6 + 4.2 * rows)
    figure.set_layout_engine("constrained", wspace=0.06)
    figure.suptitle(shown.title, fontsize="large", **LITERAL)
    if not rows:
        return
    grid = figure.add_gridspec(2 * rows, COLUMNS, height_ratios=[2, 1.1] * rows)
    names = [one_line(name.split(",")[0], LONGEST_NAME) for name in shown.class_names]
    for case, (image, probs, targets) in enumerate(zip(shown.images, shown.probs, shown.targets, strict=True)):
        row, column = divmod(case, COLUMNS)
        axes = figure.add_subplot(grid[2 * row, column], anchor="S")  # a wide image stays next to its bars
        axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest", origin="upper")
        axes.set_title(names[targets.argmax()] if targets.max() > 0 else "", fontweight="bold", **LITERAL)
        axes.set_axis_off()
        _draw_bars(figure.add_subplot(grid[2 * row + 1, column]), probs, targets, names)


def _draw_bars(axes: "Axes", probs: NDArray[np.float32], targets: NDArray[np.float32], names: Sequence[str]) -> None:
    likeliest = np.argsort(-probs, kind="stable")[:CLASSES_SHOWN]
    for place, label in enumerate(likeliest):
        is_true = targets[label] > 0
        axes.axhspan(place - 0.42, place + 0.42, color="0.94", linewidth=0, zorder=0)
        axes.barh(place, probs[label], height=0.84, color=TRUE_COLOUR if is_true else OTHER_COLOUR)
        style = {"va": "center_baseline", "fontweight": "bold" if is_true else "normal", **LITERAL}
        axes.text(0.02, place, names[label], **style)
        axes.text(0.98, place, f"{probs[label]:.0%}", ha="right", **style)
    axes.set(xlim=(0, 1), ylim=(CLASSES_SHOWN + 0.1, -0.5))
    axes.set_axis_off()


def probability_layer(net: Net, name: str) -> Layer:
    """Finds a softmax, or any layer that a cost holds against targets."""
    guesses = {guess for cost in net.costs.values() for guess in cost.inputs[1:]}
    layers = {key: layer for key, layer in net.layers.items() if isinstance(layer, Softmax) or key in guesses}
    return pick_layer(name, layers, "layer that gives probabilities")


class Predicting(Protocol):
    """What `BatchPredictor` needs of a `ConvNet`."""

    test_data_provider: Any
    check_matrices: BatchChecker

    def make_predictor(self) -> Predictor: ...


class BatchPredictor:
    """Predicts the images of a test batch, which `model.load_batch(train=False)` gave. No batch may be under way."""

    def __init__(self, model: Predicting, name: str, batch_data: Any) -> None:
        self._predictor = model.make_predictor()
        self._layer = probability_layer(self._predictor.net, name)
        provider = model.test_data_provider
        if not hasattr(provider, "get_plottable_data"):
            raise ShowNetError(
                f"The provider {provider.dp_type} cannot turn its data into pictures. Name one that has "
                "get_plottable_data with --data-provider, or write the probabilities with --write-features."
            )
        self._provider = provider
        self.batchnum: int = batch_data[1]
        self._batch = model.check_matrices(batch_data[2], f"Test batch {self.batchnum}")
        self._view_cases = self._predictor.view_cases(self._batch)
        self.cases: int = self._view_cases.shape[1]
        self.classes = max(self._layer.outputs, 2)

    def sample(self, rng: np.random.Generator, only_errors: bool = False) -> Predictions:
        """Picks as many random cases, or mistakes, as one picture holds."""
        pool = np.arange(self.cases)
        subject = f"{self.cases:,} cases"
        if only_errors:
            pool = np.flatnonzero(self.known_targets()[pool, self.probs(pool).argmax(axis=1)] <= 0)
            subject = f"{len(pool):,} mistake{'s' * (len(pool) != 1)} in {subject}"
        chosen = np.sort(rng.choice(pool, min(len(pool), CASES_SHOWN), replace=False))
        title = f"Layer {one_line(self._layer.name, 30)}, test batch {self.batchnum}: "
        title += f"{len(chosen)} of {subject}" if len(chosen) < len(pool) else subject
        if not len(chosen):
            nothing = np.empty((0, self.classes), np.float32)
            return Predictions(title, nothing, nothing, nothing, self._class_names())
        return Predictions(title, self.images(chosen), self.probs(chosen), self._targets()[chosen], self._class_names())

    def probs(self, cases: Indices) -> Floats:
        """Computes (cases, classes), averaged over the views."""
        probs = self._predictor.predict(map(self._batch.select, self._view_cases[:, cases]), self._layer.name)
        return two_classes(probs) if self._layer.outputs == 1 else probs

    def images(self, cases: Indices) -> Floats:
        """Gives the first view of each case as a picture."""
        images = np.asarray(self._provider.get_plottable_data(as_floats(self._batch.select(cases)[0])), np.float32)
        if images.ndim < 3 or len(images) != len(cases) or images.shape[3:] not in ((), (1,), (3,)):
            raise ShowNetError(
                f"{type(self._provider).__name__}.get_plottable_data gave the shape {images.shape} for {len(cases)} "
                "cases. It must give (cases, height, width, 3), or (cases, height, width) for grey."
            )
        return np.clip(images[..., 0] if images.shape[3:] == (1,) else images, 0, 1)

    def known_targets(self) -> Floats:
        targets = self._targets()
        if not targets.any():
            raise ShowNetError(
                f"Test batch {self.batchnum} has no labels for layer {quoted(self._layer.name)}, so its mistakes "
                "are unknown. Leave out --only-errors and --save-preds."
            )
        return targets

    def _targets(self) -> Floats:
        """Marks the true classes in (cases, classes). Without labels all is 0."""
        rows = self._label_rows()[:, : self.cases]
        if len(rows) == 1:
            return np.equal(np.rint(rows.T), np.arange(self.classes)).astype(np.float32)
        return rows.T if len(rows) == self.classes else np.zeros((self.cases, self.classes), np.float32)

    def _label_rows(self) -> Floats:
        """Finds the labels that a cost holds the layer against, or else matrix 1."""
        for cost in self._predictor.net.costs.values():
            if cost.inputs[1:] == (self._layer.name,) and isinstance(labels := cost.sources[0], Data):
                return as_floats(self._batch[labels.matrix])[labels.start : labels.start + labels.outputs]
        return as_floats(self._batch[1]) if len(self._batch) > 1 else np.empty((0, self.cases), np.float32)

    def _class_names(self) -> Sequence[str]:
        names = getattr(self._provider, "batch_meta", {}).get("label_names", [])
        return [str(name) for name in (names if len(names) == self.classes else range(self.classes))]


def save_predictions(
    predictor: BatchPredictor, folder: Path, run_name: str, only_errors: bool = False, force: bool = False
) -> Path:
    """Writes the batch's images, or its mistakes, into a tar file, named by how the net did. Returns its path."""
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
    """Gives each case's verdict and a probability: of class 1 if there are two classes, and else of the likeliest."""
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
