"""Convolutional classifiers in ONNX files, as layer files and a checkpoint."""

from importlib.util import find_spec

from gpumodel.errors import install_advice
from gpumodel.interop.imported import ModelImportError

if not (find_spec("onnx") and find_spec("onnxruntime")):
    raise ModelImportError(
        f"Importing an ONNX file needs ONNX and its runtime. {install_advice('onnx', 'onnxruntime')}"
    )

from gpumodel.interop.onnx_import.conversion import write_model

__all__ = ["write_model"]
