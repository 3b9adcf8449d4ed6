"""Asks NVIDIA's driver what it has. It needs only the standard library, so a build can ask before it downloads.

`python -m gpumodel.nvidia` succeeds if a GPU can be used. Where there is a driver but no such GPU, it says why.
"""

import ctypes
import sys
from dataclasses import dataclass

NEEDED_CUDA = 13
NEEDED_DRIVER = 580  # the first release for that CUDA
OLDEST_CAPABILITY = 75
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # 90 for 9.0


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def version_text(version: int) -> str:
    """CUDA's 12040 is 12.4."""
    return f"{version // 1000}.{version % 1000 // 10}"


def driver_version() -> int:
    """The newest CUDA that the driver runs, such as 13000, or 0 if there is no driver."""
    version = ctypes.c_int()
    if driver := _driver():
        driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def cards() -> list[Card]:
    """Those that this process may use. None of their memory is taken."""
    driver, count = _driver(), ctypes.c_int()
    if not driver or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [_card(driver, number) for number in range(count.value)]


def _card(driver: ctypes.CDLL, number: int) -> Card:
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), number)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
    return Card(name.value.decode(errors="replace"), 10 * major.value + minor.value)


def old_driver_problem() -> str | None:
    if not 0 < (version := driver_version()) < 1000 * NEEDED_CUDA:
        return None
    return (
        f"the NVIDIA driver is for CUDA {version_text(version)}, but CUDA {NEEDED_CUDA} is needed; "
        f"update the driver to release {NEEDED_DRIVER} or later"
    )


def gpu_problem() -> str | None:
    """Why no GPU here can run the CUDA library, if none can."""
    if not driver_version():
        return "no NVIDIA driver was found"
    found = cards()
    if found and all(card.capability < OLDEST_CAPABILITY for card in found):  # a newer driver would not help
        listing = ", ".join(f"{card.name} has {card.capability / 10}" for card in found)
        return f"a GPU of compute capability {OLDEST_CAPABILITY / 10} or more is needed, and {listing}"
    if not found:
        return old_driver_problem() or "the NVIDIA driver shows no GPU; see `nvidia-smi` and $CUDA_VISIBLE_DEVICES"
    return old_driver_problem()


if __name__ == "__main__":
    problem = gpu_problem()
    if problem and driver_version():
        print(f"No GPU can be used here: {problem}.", file=sys.stderr)
    sys.exit(problem is not None)
