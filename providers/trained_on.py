"""What a checkpoint keeps of its data's meta, and how another folder's meta is made to agree with that."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from providers.arrays import as_numbers
from providers.classes import ClassMismatch, class_places
from providers.folder import Meta
from providers.tasks import PLACES, REGRESSION, stated_task, target_scaling, task_of

# In `dp_params`: the checkpoint's record of its preprocessing, and whether classes are to take the net's numbers.
TRAINED_ON, RENUMBER = "trained_on", "renumber_classes"


def record_of_meta(meta: Meta) -> dict[str, Any]:
    record: dict[str, Any] = {"version": 1, "class_names": [str(name) for name in meta.get("label_names", [])]}
    if (mean := as_numbers(meta.get("data_mean"))) is not None:
        record["data_mean"] = mean.astype(np.float64 if mean.dtype == np.float64 else np.float32)
    if task := stated_task(meta):
        record["task"] = task
    if task == REGRESSION and record["class_names"]:
        record["target_mean"], record["target_std"] = (numbers.tolist() for numbers in target_scaling(meta))
    return record


def as_trained(meta: Meta, record: Mapping[str, Any], may_renumber: bool) -> Meta:
    """The meta with the record's mean, classes and targets' scaling. What cannot be matched stays as it is."""
    changes: Meta = {}
    own_mean = as_numbers(meta.get("data_mean"))
    if "data_mean" in record and own_mean is not None and own_mean.size == np.size(record["data_mean"]):
        changes["data_mean"] = np.array(record["data_mean"]).reshape(own_mean.shape)
    names, known = [str(name) for name in meta.get("label_names", [])], record.get("class_names", [])
    task = task_of(meta)
    is_alike = names and known and task == record.get("task", task) and (task != REGRESSION or len(names) == len(known))
    if is_alike and may_renumber and names != known:
        with suppress(ClassMismatch):
            changes |= {PLACES: class_places(names, known), "label_names": list(known)}
    if is_alike and "target_mean" in record and changes.get("label_names", names) == known:
        changes |= {key: record[key] for key in ("target_mean", "target_std")}
    return meta | changes
