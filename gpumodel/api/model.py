"""`Model`, and `load`."""

import warnings
from collections.abc import Mapping
from pathlib import Path

from gpumodel.checkpoint import load_checkpoint, load_for_use
from gpumodel.inference import DeviceName, InferenceModel, PrecisionName, StrPath, TrainedNet
from providers.paths import expand_home


class Model(InferenceModel):
    """A trained net, from `load` or `train`. Threads may share it."""


def load(
    path: StrPath,
    *,
    device: DeviceName = "auto",
    precision: PrecisionName | None = None,
    threads: int = 0,
    gpu: int | None = None,
    output: str | None = None,
    data_path: StrPath | None = None,
    data_provider: str | None = None,
) -> Model:
    """Opens a checkpoint, ours or cuda-convnet's, or a run folder's best, or if it has none its newest.

    `output` names the layer to predict with, if several have a cost. cuda-convnet's checkpoints take their mean and
    class names from the run's data; `data_path` and `data_provider` stand in for the stored ones.
    """
    device_options = {"device": device, "precision": precision, "threads": threads, "gpu": gpu}
    folder = None if data_path is None else expand_home(data_path)
    return open_model(path, device_options, output, folder, data_provider)


def open_model(
    path: StrPath,
    device_options: Mapping[str, object],
    output: str | None = None,
    data_path: Path | None = None,
    data_provider: str | None = None,
) -> Model:
    """Opens the model that `load` and `train` give, and warns their caller of its notes."""
    checkpoint = load_for_use(path)
    newest = load_checkpoint(path) if checkpoint.is_best else checkpoint
    model = Model(TrainedNet(checkpoint, data_path, data_provider), device_options, output, newest)
    notes = model.notes
    if newest.name != checkpoint.name:
        notes.append(f"Taking {checkpoint.title}, and not its newest, {newest.name}.")
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return model
