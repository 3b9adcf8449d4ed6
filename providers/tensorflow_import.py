"""TensorFlow as gpumodel uses it: quiet, and off the GPU, whose memory it would otherwise take for itself."""

import os
from contextlib import suppress

from providers.errors import UserError, install_advice

__all__ = ["tf"]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
try:
    import tensorflow as tf
except ImportError as error:
    raise UserError(f"This needs TensorFlow ({error}). {install_advice('tensorflow')}") from error

with suppress(RuntimeError):  # a script has put TensorFlow to work already, and so has made its own choice
    tf.config.set_visible_devices([], "GPU")
