"""Pretrained ResNets of the timm library, as layer files and a checkpoint."""

from gpumodel.interop.timm.conversion import write_model
from gpumodel.interop.timm.source import Pretrained, read_pretrained

__all__ = ["Pretrained", "read_pretrained", "write_model"]
