"""Pretrained convolutional nets of the timm library, as layer files and a checkpoint."""

from gpumodel.interop.timm.conversion import write_model
from gpumodel.interop.timm.names import timm_places
from gpumodel.interop.timm.source import HubUnreachableError, Overview, Pretrained, look_up_pretrained, read_pretrained

__all__ = [
    "HubUnreachableError",
    "Overview",
    "Pretrained",
    "look_up_pretrained",
    "read_pretrained",
    "timm_places",
    "write_model",
]
