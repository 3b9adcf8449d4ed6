"""Training on arrays, and using a trained net, from Python. Everything here raises, and nothing prints unasked."""

from gpumodel.api.errors import InputError
from gpumodel.api.head import Prediction
from gpumodel.api.model import History, Model, load

__all__ = ["History", "InputError", "Model", "Prediction", "load"]
