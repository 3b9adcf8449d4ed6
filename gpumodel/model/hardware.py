"""Chooses the device and the precision, and keeps the reason for the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from gpumodel.driver import ModelStateException
from gpumodel.driver.events import Notice
from gpumodel.engine import (
    Device,
    DeviceSettings,
    Engine,
    EngineError,
    GpuFault,
    Note,
    Supervisor,
    open_device,
    target_for,
)
from gpumodel.engine.arrays import Layers
from gpumodel.model.memory import require_memory
from gpumodel.model.options import Settings
from gpumodel.net import Net
from gpumodel.plan import Target
from gpumodel.plan.loss_scale import LossScale
from gpumodel.ranks import RankError, current_team
from providers import DataProvider
from providers.base import Batch

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet

NO_GPU_NOTE = "No GPU was found, so --gpu has no effect."


class Hardware(Supervisor):
    """What a model computes on: here, one device."""

    def __init__(self, model: "ConvNet") -> None:
        self.model = model
        self._gpu_has_failed = False

    def open_device(self) -> tuple[Device, str]:
        """The device, and a note if it is not all that was asked for."""
        if self._gpu_has_failed:
            return Device("cpu", device_settings(self.model.settings)), ""
        return choose_device(self.model.settings, self.model.device_ids)

    def describe(self, device: Device) -> str:
        return str(device)

    def start_engine(self, device: Device, net: Net) -> Engine:
        model = self.model
        loss_scale = stored_loss_scale(model.model_state.get("loss_scale"))
        engine = self._make_engine(device, net, model.settings.minibatch_size, model.run_seed, loss_scale)
        engine.supervisor = self
        return engine

    def _make_engine(self, device: Device, net: Net, *settings: Any) -> Engine:
        return Engine(device, net, self.model.layers, target_for(device, self.model.engine_precision), *settings)

    def tell(self, note: Note) -> None:
        self.model.notify(Notice(note.text, warning=note.warning))

    def replace_device(self, fault: GpuFault) -> tuple[Device, Target, Layers]:
        model = self.model
        self.tell(Note(passing_over(fault, model.settings.device)))
        layers = {name: dict(layer) for name, layer in model.layers.items()}
        self._gpu_has_failed = True
        device, _ = self.open_device()
        model.settle_precision(device)
        require_memory(model.net, on_cpu=True)
        self.tell(Note(f"Running on {model.describe_device()}", warning=False))
        return device, target_for(device, model.engine_precision), layers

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
    name: str  # as --precision has it
    reason: str


def device_settings(settings: Settings, gpu: int = -1) -> DeviceSettings:
    check: Literal["on", "off"] = "on" if settings.self_check else "off"
    return DeviceSettings(gpu=gpu, threads=settings.threads, profile=bool(settings.profile), self_check=check)


def choose_device(settings: Settings, gpus: Sequence[int]) -> tuple[Device, str]:
    device, note = open_device(settings.device, device_settings(settings, gpus[0] if gpus else -1))
    if not note and gpus and device.kind == "cpu" and settings.device == "auto":
        note = NO_GPU_NOTE
    if not note and len(gpus) > 1:
        note = f"--gpu names {len(gpus)} GPUs, but this run uses one device. The net's gpu= keys set the arithmetic."
    return device, note


def refusal(fault: GpuFault) -> EngineError:
    return EngineError(f"The GPU failed its self-check: {fault}. --device cpu needs no GPU.")


def passing_over(fault: GpuFault, choice: str) -> str:
    """Says why the CPU is taken instead. Raises unless the `choice` of --device was auto."""
    if choice != "auto":
        raise refusal(fault) from None
    return f"Not using the GPU, which failed its self-check: {fault}."


def choose_precision(
    settings: Settings, in_hardware: Sequence[str], earlier: str | None, has_8bit_images: Callable[[], bool]
) -> Precision:
    """`in_hardware` are the device's precisions, and `earlier` is that of the run that is resumed."""
    asked = settings.precision
    if settings.check_grads:
        return Precision("fp32", "which a gradient check needs")
    if asked in in_hardware:
        return Precision(asked, "as --precision asks")
    if asked == "bf16":
        return Precision("bf16", "as --precision asks, though this device only emulates it")
    if asked != "auto":
        return Precision("fp32", f"since this device has no {asked}")
    if earlier in in_hardware:
        return Precision(str(earlier), "as the run was trained")
    half = next((name for name in ("bf16", "fp16") if name in in_hardware), None)
    if not half:
        return Precision("fp32", "since this device has no bf16 instructions")
    if earlier != "tf32" and has_8bit_images():
        return Precision(half, "since this device has it and the input is 8-bit images")
    if earlier:
        return Precision("fp32", f"since this device has no {earlier}")
    return Precision("tf32" if "tf32" in in_hardware else "fp32", "since the input is not 8-bit images")


def stored_loss_scale(stored: object) -> LossScale | None:
    """Of a checkpoint, which has one once its run has trained in fp16."""
    match stored:
        case None:
            return None
        case {"scale": float(scale), "steps": int(steps)} if 2**-14 <= scale <= 2**24 and 0 <= steps < 2**24:
            return LossScale(scale, steps)
    raise ModelStateException("The checkpoint has no valid 'loss_scale'. Use another.")
