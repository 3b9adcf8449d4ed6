"""A model's hardware where there are several ranks: a device on each, and a share of every batch."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from gpumodel.engine import Device, DeviceSettings, Engine, GpuFault, open_device
from gpumodel.engine.device import count_gpus
from gpumodel.inference.hardware import NO_GPU_NOTE, DeviceOptions, fallback_note, self_check_error, try_example
from gpumodel.model.hardware import Hardware
from gpumodel.net import Net
from gpumodel.ranks import shares
from gpumodel.ranks.engine import LeadingEngine
from gpumodel.ranks.follower import Handle
from gpumodel.ranks.gpus import has_usable_gpu, own_gpu
from gpumodel.ranks.team import Team
from gpumodel.ranks.world import world
from providers import DataProvider
from providers.base import Batch

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet


class RankHardware(Hardware):
    def __init__(self, model: "ConvNet", team: Team) -> None:
        super().__init__(model)
        self._team = team
        self._devices: list[Handle] = []  # the followers', from their opening until an engine takes them over
        self._memories: WeakKeyDictionary[DataProvider, Handle] = WeakKeyDictionary()

    def open_device(self) -> tuple[Device, str]:
        """Rank 0 chooses the kind of device for all."""
        settings, gpus = self.model.settings, self.model.device_ids
        kind, note = settings.device, ""
        wanted = replace(self.options.device_settings(), gpu=-1, threads=settings.threads or world().threads)
        if kind == "auto":
            kind = "cuda" if (gpus or not settings.ranks) and has_usable_gpu() else "cpu"
            note = NO_GPU_NOTE if gpus and kind == "cpu" else ""
            if kind == "cuda" and (note := _why_not_the_gpu(wanted, gpus)):
                kind = "cpu"
        with self._team.together():
            self._devices.append(self._team.call(_open_own_device, kind, wanted, gpus))
            return _open_own_device(kind, wanted, gpus), note

    def describe(self, device: Device) -> str:
        machines = f" on {world().machines} machines" * (world().machines > 1)
        return f"{world().size} ranks{machines}, the first on {device}"

    def _make_engine(self, device: Device, net: Net, *settings: Any) -> Engine:
        model = self.model
        target = {"precision": model.engine_precision, "share_norm": bool(model.settings.share_norm)}
        return LeadingEngine(self._team, device, self._devices.pop(), net, model.layers, *settings, **target)

    def replace_device(self, fault: GpuFault) -> NoReturn:
        """The other ranks are in the middle of a step."""
        raise self_check_error(fault) from None

    def next_batch(self, provider: DataProvider, train: bool) -> Batch:
        """Any batch that the followers cannot load for themselves is sent to them when it is started."""
        model, engine = self.model, self.model.session.engine
        assert isinstance(engine, LeadingEngine)
        if model.has_own_loader or not shares.can_be_shared(provider):
            return super().next_batch(provider, train)
        if provider not in self._memories:
            self._memories[provider] = self._team.call(shares.new_memory, provider.dp_params.get("cache_mb"))
        name, case_order = model.name_batch(provider.curr_batchnum, train), model.case_order_at if train else None
        source = shares.Source(shares.freeze(provider), model.check_matrices, name, case_order)
        others = self._team.call(shares.load_share, source, self._memories[provider], engine.handle, in_background=True)
        share = shares.Share(source, provider, source.own_cases(engine))
        return share.epoch, share.batchnum, shares.SharedBatch(share, others)


def _on_own_gpu(settings: DeviceSettings, gpus: list[int]) -> DeviceSettings:
    return replace(settings, gpu=own_gpu(gpus, count_gpus(), world().local_rank, world().local_size))


def _why_not_the_gpu(settings: DeviceSettings, gpus: list[int]) -> str:
    """Ranks cannot change their device in the middle of a step, so this rank tries its GPU beforehand."""
    device, note = open_device("auto", _on_own_gpu(settings, gpus))
    try:
        if not note and settings.self_check != "off":
            try_example(device)
    except GpuFault as fault:
        return fallback_note(fault, DeviceOptions())
    return note


def _open_own_device(kind: str, settings: DeviceSettings, gpus: list[int]) -> Device:
    return open_device(kind, _on_own_gpu(settings, gpus) if kind == "cuda" else settings, world().comm)[0]
