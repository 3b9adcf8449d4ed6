"""What a folder's labels mean: one class for each case, any number of classes, or numbers to predict."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.arrays import as_floats
from providers.errors import DataProviderException
from providers.folder import Meta

CLASSES, LABELS, REGRESSION = TASKS = ("classes", "labels", "regression")
CONTENTS = {CLASSES: "one class for each case", LABELS: "any number of labels a case", REGRESSION: "numbers to predict"}
COSTS = {
    CLASSES: "use cost.logreg on a softmax with an output for each class",
    LABELS: "use cost.bce on a layer with neuron=logistic and an output for each label",
    REGRESSION: "use cost.sum2 on an eltsum of the outputs and the targets, with coeffs=1,-1",
}
PLACES = "class_places"  # of a meta that has taken over a net's 'label_names': the place there of each stored class


def task_of(meta: Meta) -> str:
    return stated_task(meta) or CLASSES


def stated_task(meta: Meta) -> str | None:
    """The task that a meta states, if any. Other programs' metas may use the key for something else."""
    task = meta.get("task")
    return task if isinstance(task, str) and task in TASKS else None


def target_scaling(meta: Meta) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A regression net learns `(target - mean) / std`, so that one rate suits any unit."""
    outputs = len(meta["label_names"])
    mean, std = meta.get("target_mean", [0] * outputs), meta.get("target_std", [1] * outputs)
    return np.array(mean, np.float64), np.array(std, np.float64)


def target_matrix(labels: Any, meta: Meta, where: str) -> NDArray[np.float32]:
    """The (outputs, cases) targets of a task other than CLASSES: 1 at each of a case's labels, or scaled amounts."""
    outputs = len(meta["label_names"])
    if task_of(meta) == REGRESSION:
        if as_floats(labels, f"{where}: 'labels'").shape[1:] != (outputs,):
            raise DataProviderException(f"{where}: 'labels' must hold {outputs} numbers for each case.")
        mean, std = target_scaling(meta)
        targets = np.array(labels, np.float64)[:, np.argsort(meta.get(PLACES, range(outputs)))]
        return ((targets - mean) / std).astype(np.float32).T
    marked = np.zeros((outputs, len(labels)), np.float32)
    for case, given in enumerate(labels):
        marked[served_classes(given, meta, 0, f"{where}, case {case}"), case] = 1
    return marked


def served_classes(given: object, meta: Meta, offset: int, where: str) -> list[int]:
    """One case's list of labels, as places in the meta's 'label_names'."""
    places = meta.get(PLACES, range(len(meta["label_names"])))
    return [places[number] for number in class_numbers(given, len(places), offset, where)]


def class_numbers(given: object, classes: int, offset: int, where: str) -> list[int]:
    """One case's list of labels."""
    own = (as_floats(given, f"{where}: the labels").ravel() + offset).tolist()
    for label in own:
        if not (0 <= label < classes and label.is_integer()):
            raise DataProviderException(
                f"{where}: the label {label:g} is not one of the meta's {classes} classes, "
                f"which count from 0 to {classes - 1}. Correct it, or the meta's 'label_offset'."
            )
    return [int(label) for label in own]
