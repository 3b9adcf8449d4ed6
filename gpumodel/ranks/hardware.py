"""A device on each rank, and a share of every batch for each."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from gpumodel.engine import Device, DeviceSettings, Engine, GpuFault, open_device
from gpumodel.engine.arrays import Layers
from gpumodel.engine.device import count_gpus
from gpumodel.inference.batches import BatchChecker
from gpumodel.inference.hardware import NO_GPU_NOTE, DeviceOptions, fallback_note, try_example
from gpumodel.net import Net
from gpumodel.ranks import shares
from gpumodel.ranks.engine import LeadingEngine
from gpumodel.ranks.gpus import has_usable_gpu, own_gpu
from gpumodel.ranks.team import Handle, Team
from gpumodel.ranks.world import world
from providers import DataProvider
from providers.base import Batch


class RankDevices:
    """Opens the devices of all ranks, and makes the engine that leads them."""

    def __init__(self, team: Team, options: DeviceOptions, ranks_given: bool, share_norm: bool) -> None:
        """With --ranks and no --gpu, --device auto means the CPU."""
        self._team, self._options, self._share_norm = team, options, share_norm
        self._may_take_gpus = bool(options.gpus) or not ranks_given
        self._devices: list[Handle] = []  # the followers', from their opening until an engine takes them over
        self._memories: WeakKeyDictionary[DataProvider, Handle] = WeakKeyDictionary()

    def open_device(self) -> tuple[Device, str]:
        """Opens the same kind of device on every rank. Gives rank 0's, and a note if it is not what was asked for."""
        options = self._options
        kind, gpus, note = options.device, options.gpus, ""
        wanted = replace(options.device_settings(), gpu=-1, threads=options.threads or world().threads)
        if kind == "auto":
            kind = "cuda" if self._may_take_gpus and has_usable_gpu() else "cpu"
            note = NO_GPU_NOTE if gpus and kind == "cpu" else ""
            if kind == "cuda" and (note := _why_not_the_gpu(options, wanted)):
                kind = "cpu"
        with self._team.together():
            self._devices.append(self._team.call(_open_own_device, kind, wanted, gpus))
            return _open_own_device(kind, wanted, gpus), note

    def describe(self, device: Device) -> str:
        machines = f" on {world().machines} machines" * (world().machines > 1)
        return f"{world().size} ranks{machines}, the first on {device}"

    def make_engine(self, device: Device, net: Net, layers: Layers, precision: str, *settings: Any) -> Engine:
        """`settings` are those that follow the target in `Engine`."""
        target = {"precision": precision, "share_norm": self._share_norm}
        return LeadingEngine(self._team, device, self._devices.pop(), net, layers, *settings, **target)

    def next_batch(
        self, provider: DataProvider, engine: Engine, check: BatchChecker, name: str, order: shares.Chooser | None
    ) -> Batch:
        """Has each rank load its share. A batch that they cannot load for themselves is sent when it is started."""
        assert isinstance(engine, LeadingEngine)
        if not shares.can_be_shared(provider):
            return provider.get_next_device_batch()
        if provider not in self._memories:
            self._memories[provider] = self._team.call(shares.new_memory, provider.dp_params.get("cache_mb"))
        source = shares.BatchSource(shares.freeze(provider), check, name, order)
        others = self._team.call(shares.load_share, source, self._memories[provider], engine.handle, in_background=True)
        share = shares.Share(source, provider, source.own_cases(engine))
        return share.epoch, share.batchnum, shares.SharedBatch(share, others)


def _on_own_gpu(settings: DeviceSettings, gpus: tuple[int, ...]) -> DeviceSettings:
    return replace(settings, gpu=own_gpu(gpus, count_gpus(), world().local_rank, world().local_size))


def _why_not_the_gpu(options: DeviceOptions, settings: DeviceSettings) -> str:
    """Tries this rank's GPU beforehand, since ranks cannot change their device in the middle of a step."""
    device, note = open_device("auto", _on_own_gpu(replace(settings, time_kernels=False), options.gpus))
    try:
        if not note and settings.self_check != "off":
            try_example(device)
    except GpuFault as fault:
        return fallback_note(fault, options)
    return note


def _open_own_device(kind: str, settings: DeviceSettings, gpus: tuple[int, ...]) -> Device:
    return open_device(kind, _on_own_gpu(settings, gpus) if kind == "cuda" else settings, world().comm)[0]
