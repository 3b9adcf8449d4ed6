"""Chooses the device and the precision, and keeps the reason for the log."""

from typing import TYPE_CHECKING, Any

from gpumodel.driver.events import Notice
from gpumodel.engine import (
    Device,
    Engine,
    GpuFault,
    Note,
    Supervisor,
    target_for,
)
from gpumodel.engine.arrays import Layers
from gpumodel.errors import ModelStateException
from gpumodel.inference.hardware import DeviceOptions, choose_device, fallback_note, open_cpu
from gpumodel.model.memory import require_memory
from gpumodel.net import Net
from gpumodel.plan import Target
from gpumodel.plan.loss_scale import LossScale
from gpumodel.ranks import RankError, current_team
from providers import DataProvider
from providers.base import Batch

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet


class Hardware(Supervisor):
    """What a model computes on: here, one device."""

    def __init__(self, model: "ConvNet") -> None:
        self.model = model
        settings, gpus = model.settings, tuple(model.device_ids)
        self.options = DeviceOptions(
            settings.device,
            gpus,
            settings.precision,
            settings.threads,
            bool(settings.self_check),
            bool(settings.profile),
        )
        self._gpu_has_failed = False

    def open_device(self) -> tuple[Device, str]:
        """The device, and a note if it is not all that was asked for."""
        if self._gpu_has_failed:
            return open_cpu(self.options), ""
        return choose_device(self.options)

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
        self.tell(Note(fallback_note(fault, self.options)))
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


def stored_loss_scale(stored: object) -> LossScale | None:
    """Of a checkpoint, which has one once its run has trained in fp16."""
    match stored:
        case None:
            return None
        case {"scale": float(scale), "steps": int(steps)} if 2**-14 <= scale <= 2**24 and 0 <= steps < 2**24:
            return LossScale(scale, steps)
    raise ModelStateException("The checkpoint has no valid 'loss_scale'. Use another.")
