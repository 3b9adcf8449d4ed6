"""A trained net as a SavedModel, a LiteRT file or an ONNX file. A framework is loaded only to write its format."""

from gpumodel.interop.export.checkpoints import exportable_from
from gpumodel.interop.export.formats import FORMATS, Destination
from gpumodel.interop.export.model import Exportable, ExportError, Input

__all__ = ["FORMATS", "Destination", "ExportError", "Exportable", "Input", "exportable_from"]
