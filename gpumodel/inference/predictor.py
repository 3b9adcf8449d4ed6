"""The one way from matrices to predictions: forward passes over each view of the cases, and their average."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine import BatchResult, Device, Engine, GpuFault, Note, Supervisor, target_for
from gpumodel.inference import hardware
from gpumodel.inference.batches import Checked
from gpumodel.inference.trained import TrainedNet
from gpumodel.net import Net, State, arrange_state
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.plan import Purpose, Target
from providers import DataProviderException
from providers.augmentation import Averaging

Floats = NDArray[np.float32]
Forward = Callable[[Checked, Purpose], BatchResult]  # runs a batch on a device, and waits for it


@dataclass(frozen=True)
class Predictor:
    """Runs a net on each view of some cases, and averages.

    `forward` is a training run's device, or a `ForwardEngine`.
    """

    net: Net
    forward: Forward
    averaging: Averaging

    def predict(self, views: Iterable[Checked], layer: str) -> Floats:
        """Gives a layer's (images, outputs). Each of the batches shows all images, through one of the views."""
        purpose = Purpose(training=False, features=(layer,))
        return self.average((self.forward(batch, purpose).features[layer] for batch in views), layer)

    def average(self, views: Iterable[Floats], layer: str) -> Floats:
        return self.averaging.combine(views, isinstance(self.net.layers[layer], Softmax)).astype(np.float32)

    def view_cases(self, batch: Checked) -> NDArray[np.intp]:
        """Gives (views, images): where each lies in a provider's test batch, which holds one view after another."""
        if batch.cases % (views := self.averaging.views):
            raise DataProviderException(
                f"The test batch has {batch.cases} cases, which is no multiple of its {views} views."
            )
        return np.arange(batch.cases).reshape(views, -1)


class ForwardEngine(Supervisor):
    """Runs a trained net on a device of its own, which is opened on first use. Threads may share it.

    `warn` hears at once of what the device reports, such as a failed self-check. `net` runs in place of the
    checkpoint's own, on the same arrays.
    """

    def __init__(
        self,
        trained: TrainedNet,
        options: hardware.DeviceOptions,
        minibatch: int,
        warn: Callable[[str], object],
        net: Net | None = None,
    ) -> None:
        self._net = net or trained.net
        self._trained, self._options, self._minibatch, self._warn = trained, options, minibatch, warn
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def __call__(self, batch: Checked, purpose: Purpose) -> BatchResult:
        with self._lock:
            engine = self._engine or self._open()
            self._engine = None  # one that a KeyboardInterrupt leaves in mid-batch is not used again
            try:
                engine.start_batch(batch, engine.suited(purpose, batch.cases))
                result = engine.finish_batch()
            except KeyboardInterrupt:
                engine.interrupt()
                raise
            self._engine = engine
        return result

    def _open(self) -> Engine:
        device, note = hardware.choose_device(self._options)
        if note:
            self._warn(note)
        target, layers = self._target_and_layers(device)
        engine = Engine(device, self._net, layers, target, self._minibatch, seed=0)
        engine.supervisor = self
        return engine

    def _target_and_layers(self, device: Device) -> tuple[Target, State]:
        trained = self._trained
        precision = hardware.choose_precision(self._options.precision, device.precisions, trained.precision)
        return target_for(device, precision.name), arrange_state(trained.net, trained.layers)

    def tell(self, note: Note) -> None:
        if note.warning:
            self._warn(note.text)

    def replace_device(self, fault: GpuFault) -> tuple[Device, Target, State]:
        self._warn(hardware.fallback_note(fault, self._options))
        device = hardware.open_cpu(self._options)
        return device, *self._target_and_layers(device)
