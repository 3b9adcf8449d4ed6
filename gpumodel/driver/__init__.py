"""`IGPUModel`: the training loop and its hooks. It knows no layer."""

import sys

from gpumodel.driver.loop import NonFiniteError
from gpumodel.driver.model import IGPUModel
from gpumodel.errors import ModelStateException, RunStopped
from gpumodel.observers import Observer, events

__all__ = ["IGPUModel", "ModelStateException", "NonFiniteError", "Observer", "RunStopped", "events"]

sys.modules[f"{__name__}.events"] = events  # so that `from gpumodel.driver.events import ...` works too
