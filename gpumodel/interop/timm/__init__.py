"""Pretrained ResNets of the timm library, as layer files and a checkpoint."""

from gpumodel.interop.timm.config import ModelImportError
from gpumodel.interop.timm.conversion import DEFINITION_FILE, PARAMETER_FILE, write_model
from gpumodel.interop.timm.source import Pretrained, read_pretrained

__all__ = ["DEFINITION_FILE", "PARAMETER_FILE", "ModelImportError", "Pretrained", "read_pretrained", "write_model"]
