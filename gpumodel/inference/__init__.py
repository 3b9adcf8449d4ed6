"""Uses a trained net: its checkpoint, its preprocessing, its device, its predictions and their scores."""

from gpumodel.inference.head import Prediction
from gpumodel.inference.model import DeviceName, InferenceModel, PrecisionName, StrPath
from gpumodel.inference.predictor import Predictor
from gpumodel.inference.preprocessor import InputError, as_numbers
from gpumodel.inference.trained import TrainedNet

__all__ = [
    "DeviceName",
    "InferenceModel",
    "InputError",
    "PrecisionName",
    "Prediction",
    "Predictor",
    "StrPath",
    "TrainedNet",
    "as_numbers",
]
