"""`IGPUModel`: the training loop and its hooks. It knows no layer."""

from gpumodel.driver.errors import NonFiniteError
from gpumodel.driver.events import Event, Observer
from gpumodel.driver.model import IGPUModel
from gpumodel.errors import ModelStateException, RunStopped

__all__ = ["Event", "IGPUModel", "ModelStateException", "NonFiniteError", "Observer", "RunStopped"]
