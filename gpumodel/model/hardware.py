"""What a run computes on: one device or several ranks, and the CPU if a GPU fails its self-check."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpumodel.engine import Device, Engine, GpuFault, Note, Supervisor, target_for
from gpumodel.engine.arrays import Layers
from gpumodel.errors import ModelStateException
from gpumodel.inference.hardware import (
    ChosenPrecision,
    DeviceOptions,
    choose_device,
    choose_precision,
    fallback_note,
    open_cpu,
    self_check_error,
)
from gpumodel.model.net_checks import require_memory
from gpumodel.model.options import Settings
from gpumodel.net import Net
from gpumodel.observers.events import Notice
from gpumodel.plan import Target
from gpumodel.plan.loss_scale import LossScale
from gpumodel.ranks import RankError, current_team

if TYPE_CHECKING:
    from gpumodel.ranks.hardware import RankDevices


class Hardware(Supervisor):
    """Starts a run's engines. The first one settles the precision."""

    def __init__(
        self,
        settings: Settings,
        gpus: Sequence[int],
        may_lead_ranks: bool,
        trained_in: str,
        has_8bit_images: Callable[[], bool],
        notify: Callable[[Notice], None],
    ) -> None:
        """`trained_in` is the precision of the run that is resumed, if there is one."""
        self._settings, self._notify = settings, notify
        self._trained_in, self._has_8bit_images = trained_in, has_8bit_images
        self._options = DeviceOptions(
            device=settings.device,
            gpus=tuple(gpus),
            precision=settings.precision,
            threads=settings.threads,
            self_check=bool(settings.self_check),
            time_kernels=bool(settings.time_kernels),
            profile=bool(settings.profile),
        )
        self._gpu_has_failed = False
        self.precision = ""
        self.description = ""  # of the device and the precision, for the log
        self.ranks: RankDevices | None = None
        if may_lead_ranks and (team := current_team()):
            from gpumodel.ranks import hardware  # it imports MPI

            self.ranks = hardware.RankDevices(team, self._options, bool(settings.ranks), bool(settings.share_norm))
        elif (settings.ranks or 1) > 1:
            raise RankError("Several ranks are started only by a command, such as convnet.py. Leave out --ranks here.")

    def start_engine(
        self, net: Net, layers: Layers, seed: int, loss_scale: LossScale | None, kernel_choices: dict[str, Any]
    ) -> Engine:
        device, note = self._open_device()
        if not self.precision:
            if note:
                self._notify(Notice(note))
            self._settle_precision(device)
        require_memory(net, on_cpu=device.kind == "cpu")
        settings = self._settings.minibatch_size, seed, loss_scale, kernel_choices
        if self.ranks:
            engine = self.ranks.make_engine(device, net, layers, self.precision, *settings)
        else:
            engine = Engine(device, net, layers, target_for(device, self.precision), *settings)
        self._net, self._layers = net, layers
        engine.supervisor = self
        return engine

    def _open_device(self) -> tuple[Device, str]:
        if self.ranks:
            return self.ranks.open_device()
        return (open_cpu(self._options), "") if self._gpu_has_failed else choose_device(self._options)

    def _settle_precision(self, device: Device) -> None:
        if self._settings.check_grads:
            chosen = ChosenPrecision("fp32", "which a gradient check needs")
        else:
            asked = self._options.precision
            chosen = choose_precision(asked, device.precisions, self._trained_in, self._has_8bit_images)
        self.precision = chosen.name
        self.description = f"{self.ranks.describe(device) if self.ranks else device} in {chosen.name}, {chosen.reason}"

    def tell(self, note: Note) -> None:
        self._notify(Notice(note.text, warning=note.warning))

    def replace_device(self, fault: GpuFault) -> tuple[Device, Target, Layers]:
        if self.ranks:  # the others are in the middle of a step
            raise self_check_error(fault) from None
        self.tell(Note(fallback_note(fault, self._options)))
        layers = {name: dict(layer) for name, layer in self._layers.items()}
        self._gpu_has_failed = True
        device = open_cpu(self._options)
        self._settle_precision(device)
        require_memory(self._net, on_cpu=True)
        self._notify(Notice(f"Running on {self.description}"))
        return device, target_for(device, self.precision), layers


def stored_loss_scale(stored: object) -> LossScale | None:
    """Reads a checkpoint's loss scale. It has one once its run has trained in fp16."""
    match stored:
        case None:
            return None
        case {"scale": float(scale), "steps": int(steps)} if 2**-14 <= scale <= 2**24 and 0 <= steps < 2**24:
            return LossScale(scale, steps)
    raise ModelStateException("The checkpoint has no valid 'loss_scale'. Use another.")
