"""A model's two files, from a folder or from the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gpumodel.errors import install_advice
from gpumodel.interop.imported import ModelImportError
from gpumodel.interop.timm.config import Config, read_config
from providers.paths import expand_home

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Pretrained:
    name: str  # as the user gave it
    config: Config
    tensors: Tensors


def read_pretrained(name: str) -> Pretrained:
    """Reads a model from a folder of that name, or else from the hub.

    A config that we cannot use fetches no weights.
    """
    folder = expand_home(name)
    if not folder.is_dir() and (folder.exists() or not HUB_NAME.fullmatch(name)):
        raise ModelImportError(
            f"{name} is no folder, and no name on the hub. Give a folder with {CONFIG_FILE} and {WEIGHTS_FILE}, "
            "or a name such as timm/resnet18.a1_in1k."
        )
    locate = _in_folder if folder.is_dir() else _from_hub
    config = read_config(locate(name, CONFIG_FILE))
    return Pretrained(name, config, _read_tensors(locate(name, WEIGHTS_FILE)))


def _in_folder(folder: str, file: str) -> Path:
    path = expand_home(folder) / file
    if not path.is_file():
        raise _lacks(folder, file)
    return path


def _from_hub(repository: str, file: str) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise ModelImportError(
            f"{repository} is no folder, and fetching it needs the hub's client. {install_advice('huggingface_hub')}"
        ) from None
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the client lets through the errors of whichever HTTP library it uses
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            raise _lacks(repository, file) from error
        reason = str(error).strip().partition("\n")[0]
        raise ModelImportError(
            f"{repository} is no folder, and its {file} could not be fetched from the Hugging Face hub ({reason}). "
            f"Check the name and the connection, or give a folder with {CONFIG_FILE} and {WEIGHTS_FILE}."
        ) from error


def _lacks(place: str, file: str) -> ModelImportError:
    return ModelImportError(
        f"{place} has no {file}. A model is a {CONFIG_FILE} and a {WEIGHTS_FILE}, as timm saves them for the hub. "
        "Pickled weights (.bin, .pth) are not read, since loading them can run code."
    )


def _read_tensors(path: Path) -> Tensors:
    try:
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in load_file(path).items()}
    except (OSError, SafetensorError, TypeError) as error:  # TypeError: a number type that NumPy lacks
        raise ModelImportError(f"{path} cannot be read ({error}). Give a whole file of float32 or float16.") from error
