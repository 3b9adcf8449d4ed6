"""Trains convolutional nets from two INI files: the successor to cuda-convnet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpumodel.version import VERSION as __version__

if TYPE_CHECKING:
    from gpumodel.checkpoint import CheckpointWriter
    from gpumodel.driver import IGPUModel, ModelStateException, Observer
    from gpumodel.errors import UserError
    from gpumodel.experiments.array_training import train
    from gpumodel.inference import Model, Prediction, load
    from gpumodel.model import ConvNet

__all__ = [
    "CheckpointWriter",
    "ConvNet",
    "IGPUModel",
    "Model",
    "ModelStateException",
    "Observer",
    "Prediction",
    "UserError",
    "__version__",
    "load",
    "train",
]

# Loaded on first use, so that importing one subpackage doesn't import the others.
_HOMES = {
    "CheckpointWriter": "gpumodel.checkpoint",
    "ConvNet": "gpumodel.model",
    "IGPUModel": "gpumodel.driver",
    "Model": "gpumodel.inference",
    "ModelStateException": "gpumodel.driver",
    "Observer": "gpumodel.driver",
    "Prediction": "gpumodel.inference",
    "UserError": "gpumodel.errors",
    "load": "gpumodel.inference",
    "train": "gpumodel.experiments.array_training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
