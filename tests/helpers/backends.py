"""The ways in which this machine can run a net, and short cuts for running one."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from gpumodel.engine import TRAIN, Device, DeviceSettings, Engine, EngineError, target_for
from gpumodel.engine.device import has_nvidia_driver
from gpumodel.engine.library import library_path
from gpumodel.plan import Purpose

GRADIENTS = Purpose(training=True, backward="gradients")


@dataclass(frozen=True)
class Backend:
    device: str = "cpu"
    plain: bool = False
    vectors: str = ""
    threads: int = 2
    precision: str = "fp32"
    method: str | None = None
    tiles: bool = True
    fuse: bool = True
    reuse_memory: bool = True

    def __str__(self):
        changed = (f"{name}={value}" for name, value in vars(self).items() if value != getattr(Backend, name))
        return ",".join(changed) or "default"

    def but(self, **changes):
        return replace(self, **changes)

    def open(self):
        return Device(self.device, DeviceSettings(threads=self.threads, plain=self.plain, vectors=self.vectors))

    def engine(self, net, state, mini, seed=1):
        device = self.open()
        switches = {name: getattr(self, name) for name in ("method", "fuse", "reuse_memory")}
        target = target_for(device, self.precision, tiles=self.tiles and not self.plain, **switches)
        return Engine(device, net, state, target, mini, seed)


PLAIN = Backend(plain=True, threads=1)


def _runs_here(vectors):
    try:
        Backend(vectors=vectors).open()
    except EngineError as error:
        assert "does not run the instruction set" in str(error)
        return False
    return True


HAS_GPU = has_nvidia_driver() and library_path("cuda").exists()
VECTORS = [name for name in ("portable", "avx2", "avx512", "avx512_bf16") if _runs_here(name)]


def need_capability_8(device):
    """An older card has none of our own convolutions, and its self-check warns that cuDNN has no bf16."""
    if not device.has_bf16:
        pytest.skip("needs compute capability 8.0")


def each(*backends):
    """Runs a test for each backend. Where there is no GPU, those of one run on the emulator: see tests/cuda."""
    marks = {"cpu": (), "cuda": pytest.mark.gpu if HAS_GPU else pytest.mark.emulated}
    return pytest.mark.parametrize("backend", [pytest.param(x, marks=marks[x.device], id=str(x)) for x in backends])


each_device = each(Backend(), Backend("cuda"))
plain_and_tuned = each(PLAIN, Backend(), Backend("cuda", plain=True), Backend("cuda"))
each_kernel_set = each(
    PLAIN, *(Backend(vectors=name) for name in VECTORS), Backend("cuda", plain=True), Backend("cuda")
)


def run(engine, matrices, purpose=TRAIN, **options):
    engine.start_batch(matrices, purpose, **options)
    return engine.finish_batch()


def features(engine, matrices, layer, training=False, **options):
    return run(engine, matrices, Purpose(training, features=(layer,)), **options).features[layer]


def state_of(engine, net):
    layers = {name: {} for name in net.layers}
    engine.read_state(layers)
    return layers


def arrays_of(layers):
    """The float arrays of a state, flat, by readable names."""
    found = {}
    for name, entry in layers.items():
        for key, value in entry.items():
            for index, array in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(array, np.ndarray) and array.dtype.kind == "f":
                    found[f"{name}.{key}[{index}]"] = array
    return found
