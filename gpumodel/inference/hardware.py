"""Chooses the device and the precision, and keeps the reason for the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpumodel import example
from gpumodel.engine import (
    TRAIN,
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
from gpumodel.engine.engine import ACTIVATION_TYPES
from gpumodel.net import DataSpec, Shape, initial_state, read_net
from providers.pixels import PixelBatch

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", *ACTIVATION_TYPES)
MAX_THREADS = 1024
NO_GPU_NOTE = "No GPU was found, so --gpu has no effect."


@dataclass(frozen=True)
class DeviceOptions:
    """What the user asks of the hardware, by the options of these names."""

    device: str = "auto"
    gpus: tuple[int, ...] = ()
    precision: str = "auto"
    threads: int = 0
    self_check: bool = True
    time_kernels: bool = True
    profile: bool = False

    def device_settings(self) -> DeviceSettings:
        return DeviceSettings(
            gpu=self.gpus[0] if self.gpus else -1,
            threads=self.threads,
            profile=self.profile,
            self_check="on" if self.self_check else "off",
            time_kernels=self.time_kernels,
        )


@dataclass(frozen=True)
class ChosenPrecision:
    name: str  # as --precision has it
    reason: str


def choose_device(options: DeviceOptions) -> tuple[Device, str]:
    """Opens the device. The note, if any, says why it is not all that was asked for."""
    gpus = options.gpus
    device, note = open_device(options.device, options.device_settings())
    if not note and gpus and device.kind == "cpu" and options.device == "auto":
        note = NO_GPU_NOTE
    if not note and len(gpus) > 1:
        note = f"--gpu names {len(gpus)} GPUs, but this run uses one device. The net's gpu= keys set the arithmetic."
    return device, note


def choose_precision(
    asked: str, in_hardware: Sequence[str], earlier: str | None, has_8bit_images: Callable[[], bool] = lambda: False
) -> ChosenPrecision:
    """Settles --precision. `in_hardware` are the device's precisions, and `earlier` is the one the net trained in."""
    if asked in in_hardware:
        return ChosenPrecision(asked, "as --precision asks")
    if asked == "bf16":
        return ChosenPrecision("bf16", "as --precision asks, though this device only emulates it")
    if asked != "auto":
        return ChosenPrecision("fp32", f"since this device has no {asked}")
    if earlier in in_hardware:
        return ChosenPrecision(str(earlier), "as the run was trained")
    half = next((name for name in ("bf16", "fp16") if name in in_hardware), None)
    if not half:
        return ChosenPrecision("fp32", "since this device has no bf16 instructions")
    if earlier != "tf32" and has_8bit_images():
        return ChosenPrecision(half, "since this device has it and the input is 8-bit images")
    if earlier:
        return ChosenPrecision("fp32", f"since this device has no {earlier}")
    return ChosenPrecision("tf32" if "tf32" in in_hardware else "fp32", "since the input is not 8-bit images")


def self_check_error(fault: GpuFault) -> EngineError:
    return EngineError(f"The GPU failed its self-check: {fault}. --device cpu needs no GPU.")


def fallback_note(fault: GpuFault, options: DeviceOptions) -> str:
    """Says why the CPU takes over from a GPU that failed its self-check. Raises unless --device is auto."""
    if options.device != "auto":
        raise self_check_error(fault) from None
    return f"Not using the GPU, which failed its self-check: {fault}."


def open_cpu(options: DeviceOptions) -> Device:
    return Device("cpu", options.device_settings())


class _Relay(Supervisor):
    def __init__(self, hear: Callable[[Note], object]) -> None:
        self._hear = hear

    def tell(self, note: Note) -> None:
        self._hear(note)


def try_example(device: Device, hear: Callable[[Note], object] = lambda note: None) -> None:
    """Tries a newly opened GPU on one checked step of the built-in example's net. Raises `GpuFault`.

    The step is in the precision that images get there, and the device is of no further use afterwards.
    """
    image, classes, cases = Shape(1, 28, 28), 10, 16
    data = DataSpec({0: image.size, 1: 1}, {0: image}, classes)
    net = read_net(example.DEFAULTS["layer_def"], example.DEFAULTS["layer_params"], data)
    random, shape = np.random.default_rng(0), (image.height, image.width, image.channels)
    placements = np.pad(np.arange(cases, dtype=np.int32)[:, None], ((0, 0), (0, 3)))
    pixels = random.integers(256, size=(cases, *shape), dtype=np.uint8)
    images = PixelBatch(pixels, placements, np.full(shape, 128, np.float32), scale=1 / 64)
    labels = random.integers(classes, size=(1, cases)).astype(np.float32)

    target = target_for(device, "bf16" if device.has_bf16 else "fp16")
    engine = Engine(device, net, initial_state(net, seed=0), target, cases, seed=0)
    engine.supervisor = _Relay(hear)
    engine.start_batch([images, labels], TRAIN)
    engine.finish_batch()
