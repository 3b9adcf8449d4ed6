"""A trained net on its device, for forward passes alone."""

import threading
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Checkpoint
from gpumodel.engine import Device, Engine, GpuFault, Note, Supervisor, target_for
from gpumodel.inference import hardware
from gpumodel.model import ConvNet
from gpumodel.model.options import Settings
from gpumodel.net import Net, State, arrange_state
from gpumodel.plan import Purpose, Target
from providers import conform
from providers.checks import Matrix

INHERITED = ("minibatch_size", "precision")  # with these, a case gets the very values that it gets in a test


class Runner(Supervisor):
    """The device is opened on first use, so reading weights needs none."""

    def __init__(self, checkpoint: Checkpoint, net: Net, state: State, choices: Mapping[str, object]) -> None:
        """`choices` are values of `ConvNet`'s options, by name; None leaves one as it is."""
        op, stored = ConvNet.get_options_parser(), checkpoint["op"]
        inherited = {name: option.value for name in INHERITED if (option := stored.builtin(name))}
        for name, value in [*inherited.items(), *choices.items()]:
            if value is not None:
                op.set_value(name, str(value))
        self.settings = Settings(op)
        self.notes: list[str] = []
        settings, gpus = self.settings, tuple(op.get_value("gpu") or ())
        self._options = hardware.DeviceOptions(
            settings.device, gpus, settings.precision, settings.threads, bool(settings.self_check)
        )
        self._trained_in = checkpoint["model_state"].get("engine_precision") or "fp32"
        self._net, self._state = net, state
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def run(self, given: Mapping[int, Matrix], layer: str) -> NDArray[np.float32]:
        """(cases, outputs). The matrices that the layer doesn't depend on, such as the labels, may be left out."""
        widths, cases = self._net.matrices, next(iter(given.values())).shape[1]
        matrices = [
            given[index] if index in given else np.zeros((widths.get(index, 1), cases), np.float32, order="F")
            for index in range(max(widths) + 1)
        ]
        checked = conform(matrices, widths, "x")
        with self._lock:
            engine = self._engine or self._open()
            self._engine = None  # one that a KeyboardInterrupt leaves in mid-batch is not used again
            try:
                engine.start_batch(checked, Purpose(training=False, features=(layer,)))
                values = engine.finish_batch().features[layer]
            except KeyboardInterrupt:
                engine.interrupt()
                raise
            self._engine = engine
        return values

    def _open(self) -> Engine:
        settings = self.settings
        device, note = hardware.choose_device(self._options)
        self.notes = [note] if note else []
        state = arrange_state(self._net, self._state)
        engine = Engine(device, self._net, state, self._target(device), settings.minibatch_size, seed=0)
        engine.supervisor = self
        return engine

    def _target(self, device: Device) -> Target:
        precision = hardware.choose_precision(self._options.precision, device.precisions, self._trained_in)
        return target_for(device, precision.name)

    def tell(self, note: Note) -> None:
        if note.warning:
            self.notes.append(note.text)

    def replace_device(self, fault: GpuFault) -> tuple[Device, Target, State]:
        self.notes.append(hardware.fallback_note(fault, self._options))
        device = hardware.open_cpu(self._options)
        return device, self._target(device), arrange_state(self._net, self._state)
