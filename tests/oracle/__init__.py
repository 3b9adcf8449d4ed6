"""A net as TensorFlow ops. It follows each layer's formula, not `emit`, so it can judge the native library."""

from tests.oracle.evaluation import Evaluation, evaluate, lower
from tests.oracle.trace import LOWERINGS, Draws, Patch, Trace

__all__ = ["LOWERINGS", "Draws", "Evaluation", "Patch", "Trace", "evaluate", "lower"]
