"""Trains convolutional nets from two INI files: the successor to cuda-convnet."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpumodel.version import VERSION as __version__

if TYPE_CHECKING:
    from gpumodel.api.callbacks import Epoch
    from gpumodel.api.classifier import ConvNetClassifier as ConvNetClassifier
    from gpumodel.api.evaluation import Evaluation
    from gpumodel.api.model import Model, load
    from gpumodel.api.training import train
    from gpumodel.checkpoint import CheckpointWriter
    from gpumodel.driver import IGPUModel, ModelStateException, Observer
    from gpumodel.errors import UserError
    from gpumodel.inference import Prediction
    from gpumodel.model import ConvNet

# ConvNetClassifier is left out, so that `import *` does not need scikit-learn.
__all__ = [
    "CheckpointWriter",
    "ConvNet",
    "Epoch",
    "Evaluation",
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
    "ConvNetClassifier": "gpumodel.api.classifier",
    "Epoch": "gpumodel.api.callbacks",
    "Evaluation": "gpumodel.api.evaluation",
    "IGPUModel": "gpumodel.driver",
    "Model": "gpumodel.api.model",
    "ModelStateException": "gpumodel.driver",
    "Observer": "gpumodel.driver",
    "Prediction": "gpumodel.inference",
    "UserError": "gpumodel.errors",
    "load": "gpumodel.api.model",
    "train": "gpumodel.api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def _refuse_hidden_providers() -> None:
    """Names a file or folder of the user's that Python finds in place of our package `providers`."""
    spec = find_spec("providers")
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not found or Path(found).resolve() == Path(__file__).parents[1].joinpath("providers").resolve():
        return
    error = ImportError(f"{found} hides gpumodel's own package `providers`. Rename it, and the lines that import it.")
    usual = sys.excepthook
    sys.excepthook = lambda *raised: print(f"Error: {error}", file=sys.stderr) if raised[1] is error else usual(*raised)
    raise error


_refuse_hidden_providers()
