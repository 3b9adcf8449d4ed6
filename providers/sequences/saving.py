"""Writes sequences as a batch folder."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from providers.errors import DataProviderException
from providers.folder import batch_path
from providers.paths import expand_home
from providers.pickles import StrPath, save_pickle
from providers.sequences.form import Form, as_steps, count_sequences, positive_count
from providers.tasks import CLASSES


def save_sequences(
    folder: StrPath,
    *,
    train: tuple[Any, Any],
    test: tuple[Any, Any],
    label_names: Iterable[object],
    steps: int,
    task: str = CLASSES,
    batch_size: int = 1000,
) -> dict[str, list[int]]:
    """Writes a new folder for the provider `sequences`, and returns the batch numbers of "train" and "test".

    Each part is (sequences, labels). A sequence is (its steps, values), and has one label or one for each step.
    A piece will have `steps` steps. A batch takes `batch_size` sequences, in the order given. Those for training
    are dealt to their batches at random, since lists often come sorted by class.
    """
    from providers.datasets.writer import new_batch_folder, save_meta  # training needs none of the tools

    parts = {"train": train, "test": test}
    for name, part in parts.items():
        if not (isinstance(part, tuple | list) and len(part) == 2):
            raise DataProviderException(f"save_sequences: {name} must be a pair, (sequences, labels).")
        count_sequences(part[0], f"save_sequences: {name}")
    batch_size = positive_count(batch_size, "save_sequences: batch_size")
    meta = {
        "dp_type": "sequences",
        "task": task,
        "label_names": [str(name) for name in label_names],
        "steps": positive_count(steps, "save_sequences: steps"),
        "step_size": as_steps(train[0][0], "save_sequences: train, sequence 0").shape[1],
    }
    form = Form.from_meta(meta, "save_sequences")
    checked = {name: form.checked(*part, f"save_sequences: {name}") for name, part in parts.items()}

    numbers: dict[str, list[int]] = {name: [] for name in parts}
    number = 0
    with new_batch_folder(expand_home(str(folder))) as staging:
        for name, (sequences, labels) in checked.items():
            count = len(sequences)
            order = np.random.default_rng(0).permutation(count) if name == "train" else np.arange(count)
            for first in range(0, count, batch_size):
                own = sorted(order[first : first + batch_size].tolist())
                number += 1
                batch = {"sequences": [sequences[i] for i in own], "labels": [labels[i] for i in own], "places": own}
                save_pickle(batch_path(staging, number), batch)
                numbers[name].append(number)
        save_meta(staging, meta)
    return numbers
