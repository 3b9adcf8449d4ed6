"""A checkpoint that is tested or trained on reads data as it did before, or refuses it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpumodel.checkpoint import Checkpoint
from gpumodel.errors import UserError
from gpumodel.model.stored import imported_version, source_of
from providers import DataProviderException
from providers.classes import ClassMismatch, class_places, some_names
from providers.folder import read_meta
from providers.paths import expand_home
from providers.recipe import Recipe
from providers.tasks import CLASSES, CONTENTS
from providers.trained_on import record_of_meta

Record = Mapping[str, Any]

_WHOLE_IMAGE_FITS = {"pad", "squash"}  # the others cut the same centre


def record_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """What the run's provider said of its data."""
    if imported_version(checkpoint):
        return _record_from_folder(checkpoint)
    state = checkpoint["model_state"]
    names = {"class_names": list(state["class_names"])} if state.get("class_names") else {}
    return {**state.get("preprocessing", {}), **names}


def _record_from_folder(checkpoint: Checkpoint) -> dict[str, Any]:
    """cuda-convnet kept only the path of its data. If that is still there, its meta tells."""
    option = checkpoint["op"].options.get("data_path")
    folder = checkpoint.get("stored_values", {}).get("data_path", option and option.value)
    with suppress(OSError, UserError):
        return record_of_meta(read_meta(expand_home(folder))) if isinstance(folder, str) and folder else {}
    return {}


def label_difference(trained: Record, served: Record) -> str | None:
    """Why the labels that a provider serves mean something else to the net, if they do."""
    before, now = trained.get("task"), served.get("task")
    if before in CONTENTS and now in CONTENTS and before != now:
        return f"has {CONTENTS[now]}, where the net learnt {CONTENTS[before]}"
    names, known = served.get("class_names"), trained.get("class_names")
    if not (names and known):
        return None
    try:
        places = class_places(names, known)
    except ClassMismatch as mismatch:
        return f"{mismatch}. The net's are {some_names(known)}"
    if places == list(range(len(known) if now not in (None, CLASSES) else len(names))):
        return None
    return f"has {some_names(names)}, and its provider cannot serve those as the net's {some_names(known)}"


def require_own_data(checkpoint: Checkpoint, served: Record, data: str, reads_labels: bool) -> None:
    """`served` is the record of a provider that has taken over what it can of the checkpoint's."""
    trained = record_of(checkpoint)
    if difference := _image_difference(trained, served) or (reads_labels and label_difference(trained, served)):
        raise DataProviderException(
            f"{data or 'The data'} does not fit {source_of(checkpoint)}: it {difference}. Give data like the run's, "
            "or train a new run on this data, with --init-from."
        )


def _image_difference(trained: Record, served: Record) -> str | None:
    before, now = (list(record.get("crop_shape", ())) for record in (trained, served))
    if before and now and before != now and math.prod(before) == math.prod(now):  # the net refuses other sizes itself
        return f"has cases of {'x'.join(map(str, now))}, where the net read {'x'.join(map(str, before))}"
    if not all(isinstance(record.get("recipe"), dict) for record in (trained, served)):
        return None
    theirs, ours = (Recipe.from_description(record["recipe"]) for record in (trained, served))
    if theirs.fit != ours.fit and {theirs.fit, ours.fit} & _WHOLE_IMAGE_FITS:
        return f"was made with --fit {ours.fit}, and the run's with --fit {theirs.fit}"
    if theirs.levels and ours.levels and theirs.levels != ours.levels:
        return f"took the levels {ours.levels} of its files for black and white, and the run's took {theirs.levels}"
    return None
