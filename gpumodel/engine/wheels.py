"""Loads the libraries that wheels bring, and tells when another package has spoilt cuDNN."""

import ctypes
import os
from importlib import metadata
from pathlib import Path

from gpumodel.nvidia import NEEDED_CUDA, version_text
from providers.errors import pip_command

LOADING_FLAGS = os.RTLD_NOW | os.RTLD_NODELETE  # never unloaded: their threads outlive the handles

CUDNN_WHEEL, OLD_CUDNN_WHEEL = "nvidia-cudnn-cu13", "nvidia-cudnn-cu12"  # they install the same files
CUDNN, CUDNN_CORE = "libcudnn.so.9", "libcudnn_graph.so.9"


def wheel_version(wheel: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=wheel)), None)


def wheel_files(wheel: str, names: list[str]) -> list[Path]:
    """Those of `names` that it installed, and that are still there."""
    files = next((found.files for found in metadata.distributions(name=wheel)), None) or []
    return [path for file in files if file.name in names and (path := Path(file.locate())).exists()]


def load_wheel(wheel: str, names: list[str]) -> None:
    """Does nothing if it is not installed: the linker may know another copy."""
    for path in wheel_files(wheel, names):
        ctypes.CDLL(str(path), LOADING_FLAGS)


def reinstall_command(wheel: str) -> str:
    return pip_command("install", "--force-reinstall", "--no-deps", f"{wheel}=={wheel_version(wheel)}")


def loaded_files(names: list[str]) -> list[str]:
    """Where the linker really found them, which is not always in the wheel."""
    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return sorted(path for path in mapped if Path(path).name.startswith(tuple(names)))


def cudnn_problem() -> str | None:
    """What is wrong with the cuDNN that the CUDA library would be linked to, and the cure."""
    version = wheel_version(CUDNN_WHEEL)
    reinstall = f"`{reinstall_command(CUDNN_WHEEL)}`"
    own = wheel_files(CUDNN_WHEEL, [CUDNN, CUDNN_CORE])
    if version and len(own) < 2:  # a call would abort the process
        return f"files of {CUDNN_WHEEL} are gone, as they are once {OLD_CUDNN_WHEEL} is uninstalled; run {reinstall}"

    was_loaded = bool(loaded_files([CUDNN]))
    load_wheel(CUDNN_WHEEL, [CUDNN])
    try:
        made_for = ctypes.CDLL(CUDNN).cudnnGetCudartVersion()  # by its name, the linker gives the first one loaded
    except OSError:
        return None  # loading the CUDA library says that there is none
    if made_for >= 1000 * NEEDED_CUDA:
        return None

    own_files = {str(path.resolve()) for path in own}
    foreign = [path for path in loaded_files([CUDNN, CUDNN_CORE]) if path not in own_files]
    fault = f"is for CUDA {version_text(made_for)}, but CUDA {NEEDED_CUDA} is needed"
    if not version:
        install = pip_command("install", CUDNN_WHEEL)
        return f"the cuDNN here {fault}; run `{install}`, in an environment without {OLD_CUDNN_WHEEL}"
    if not foreign:
        uninstall = pip_command("uninstall", OLD_CUDNN_WHEEL)
        return (
            f"cuDNN {fault}: {OLD_CUDNN_WHEEL} has overwritten {CUDNN_WHEEL}'s files. Give gpumodel an environment "
            f"of its own, or if no other package needs it, run `{uninstall}` and then {reinstall}"
        )
    if was_loaded:
        return f"another package has loaded {foreign[0]}, which {fault}; use that package in another process"
    return f"{foreign[0]} {fault}; take its folder off $LD_LIBRARY_PATH"
