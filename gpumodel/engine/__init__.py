"""The binding to the native libraries."""

from gpumodel.engine.device import Device, DeviceSettings, open_device
from gpumodel.engine.engine import TEST, TRAIN, BatchResult, Engine, Supervisor, target_for
from gpumodel.engine.library import EngineError
from gpumodel.engine.self_check import GpuFault, Note

__all__ = [
    "TEST",
    "TRAIN",
    "BatchResult",
    "Device",
    "DeviceSettings",
    "Engine",
    "EngineError",
    "GpuFault",
    "Note",
    "Supervisor",
    "open_device",
    "target_for",
]
