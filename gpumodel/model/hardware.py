"""Chooses the device and the precision, and keeps the reason for the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpumodel.engine import Device, DeviceSettings, Engine, open_device, target_for
from gpumodel.model.options import Settings
from gpumodel.net import Net
from gpumodel.ranks import RankError, current_team
from providers import DataProvider
from providers.base import Batch

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet

NO_GPU_NOTE = "No GPU was found, so --gpu has no effect."


class Hardware:
    """What a model computes on: here, one device."""

    def __init__(self, model: "ConvNet") -> None:
        self.model = model

    def open_device(self) -> tuple[Device, str]:
        """The device, and a note if it is not all that was asked for."""
        return choose_device(self.model.settings, self.model.device_ids)

    def describe(self, device: Device) -> str:
        return str(device)

    def start_engine(self, device: Device, net: Net) -> Engine:
        model = self.model
        target = target_for(device, model.engine_precision)
        return Engine(device, net, model.layers, target, model.settings.minibatch_size, model.run_seed)

    def next_batch(self, provider: DataProvider, train: bool) -> Batch:
        return provider.get_next_device_batch()


def for_model(model: "ConvNet") -> Hardware:
    if model.owns_process and (team := current_team()):
        from gpumodel.ranks.hardware import RankHardware  # it imports MPI

        return RankHardware(model, team)
    if (model.settings.ranks or 1) > 1:
        raise RankError("Several ranks are started only by a command, such as convnet.py. Leave out --ranks here.")
    return Hardware(model)


@dataclass(frozen=True)
class Precision:
    name: str  # fp32 or bf16
    reason: str


def choose_device(settings: Settings, gpus: Sequence[int]) -> tuple[Device, str]:
    wanted = DeviceSettings(gpu=gpus[0] if gpus else -1, threads=settings.threads, profile=bool(settings.profile))
    device, note = open_device(settings.device, wanted)
    if not note and gpus and device.kind == "cpu" and settings.device == "auto":
        note = NO_GPU_NOTE
    if not note and len(gpus) > 1:
        note = f"--gpu names {len(gpus)} GPUs, but this run uses one device. The net's gpu= keys set the arithmetic."
    return device, note


def choose_precision(
    settings: Settings, has_bf16: bool, earlier: str | None, has_8bit_images: Callable[[], bool]
) -> Precision:
    """`earlier` is the precision of the run that is resumed."""
    if settings.check_grads:
        return Precision("fp32", "which a gradient check needs")
    if settings.precision == "bf16" and not has_bf16:
        return Precision("bf16", "as --precision asks, though this device only emulates it")
    if settings.precision != "auto":
        return Precision(settings.precision, "as --precision asks")
    if earlier == "fp32" or (earlier == "bf16" and has_bf16):
        return Precision(earlier, "as the run was trained")
    if not has_bf16:
        return Precision("fp32", "since this device has no bf16 instructions")
    if has_8bit_images():
        return Precision("bf16", "since this device has it and the input is 8-bit images")
    return Precision("fp32", "since the input is not 8-bit images")
