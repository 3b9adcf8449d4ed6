"""A model's files, from a folder or from the Hugging Face hub."""

import errno
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gpumodel.interop.imported import ModelImportError
from gpumodel.interop.timm.architectures import family_of, is_transformer
from gpumodel.interop.timm.config import Config, licence_name, read_config, refusal
from gpumodel.interop.timm.layer_files import Tensors
from providers.paths import expand_home

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
TIMM_NAME = re.compile(r"(?P<architecture>\w+)(?P<tag>\.\w[\w.-]*)?")
CARD_HEAD_BYTES = 1 << 16
FOLDER_ADVICE = f"a folder with {CONFIG_FILE} and {WEIGHTS_FILE}"


class HubUnreachableError(ModelImportError):
    """A file is not in the cache, and there is no connection to the hub, or its client is set to be offline."""


@dataclass(frozen=True)
class Overview:
    """What is known of a model before its weights are fetched."""

    name: str  # the folder, or the full name on the hub
    config: Config
    licence: str | None  # None if the model states none
    size: int | None  # of the weights, in bytes; None if the hub does not tell
    is_cached: bool  # nothing is left to download


@dataclass(frozen=True)
class Pretrained:
    name: str
    config: Config
    tensors: Tensors


def look_up_pretrained(name: str) -> Overview:
    """Tells what `read_pretrained` would fetch. It fetches only the config, and maybe the model card."""
    source = _source(name)
    config, weights = read_config(source.fetch(CONFIG_FILE)), source.at_hand(WEIGHTS_FILE)
    size = weights.stat().st_size if weights else source.size(WEIGHTS_FILE)
    return Overview(source.name, config, config.licence or _licence_on_card(source), size, weights is not None)


def read_pretrained(name: str) -> Pretrained:
    """Reads a model from a folder of that name, or else from the hub's cache, or else from the hub.

    A config that we cannot use fetches no weights.
    """
    source = _source(name)
    config = read_config(source.fetch(CONFIG_FILE))
    return Pretrained(source.name, config, _read_tensors(source.fetch(WEIGHTS_FILE)))


@dataclass(frozen=True)
class _Folder:
    name: str

    def at_hand(self, file: str) -> Path | None:
        path = expand_home(self.name) / file
        return path if path.is_file() else None

    def size(self, file: str) -> int:
        return self.fetch(file).stat().st_size

    def fetch(self, file: str) -> Path:
        if path := self.at_hand(file):
            return path
        raise _lacks(self.name, file)


@dataclass(frozen=True)
class _Repository:
    name: str
    hub: ModuleType

    def at_hand(self, file: str) -> Path | None:
        cached = self.hub.try_to_load_from_cache(self.name, file)
        return Path(cached) if isinstance(cached, str) else None

    def size(self, file: str) -> int | None:
        try:
            url = self.hub.hf_hub_url(self.name, file)
            size: int | None = self.hub.get_hf_file_metadata(url, timeout=self.hub.constants.HF_HUB_ETAG_TIMEOUT).size
        except Exception as error:  # the client lets through the errors of whichever HTTP library it uses
            raise self._failure(file, error) from error
        return size

    def fetch(self, file: str) -> Path:
        if path := self.at_hand(file):
            return path
        self.size(file)  # without a connection this fails at once, where a download would try again and again
        try:
            return Path(self.hub.hf_hub_download(self.name, file))
        except Exception as error:
            raise self._failure(file, error) from error

    def _failure(self, file: str, error: Exception) -> ModelImportError:
        errors = self.hub.errors
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return _lacks(self.name, file)
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        problem = f"{self.name} is no folder, and its {file} could not be fetched from the Hugging Face hub ({reason})"
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            return ModelImportError(f"{problem}. Check the name and your access to it, or give {FOLDER_ADVICE}.")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            return ModelImportError(f"{problem}. Set HF_HOME to a folder that has room and may be written to.")
        return HubUnreachableError(f"{problem}. Check the connection, or give {FOLDER_ADVICE}.")


def _source(name: str) -> _Folder | _Repository:
    folder = expand_home(name)
    architecture, _, tag = name.removeprefix("timm/").partition(".")
    # A folder that is merely named after the model, as by `import NAME --out NAME`, does not stand for it.
    is_namesake = tag and family_of(architecture) and not any(map(_Folder(name).at_hand, (CONFIG_FILE, WEIGHTS_FILE)))
    if folder.is_dir() and not is_namesake:
        return _Folder(name)
    repository = None if folder.is_file() else _repository_name(name)
    if repository is None:
        raise ModelImportError(
            f"{name} is no folder, and no name on the hub. Give {FOLDER_ADVICE}, or a name such as resnet18.a1_in1k."
        )
    import huggingface_hub.constants  # only now, since it is slow to load
    import huggingface_hub.errors

    return _Repository(repository, huggingface_hub)


def _repository_name(name: str) -> str | None:
    """A bare name is timm's, but only if it looks like one: a mistyped folder's is not sent to the hub."""
    if HUB_NAME.fullmatch(name):
        return name if "--" not in name and ".." not in name else None  # the client refuses these
    if not (match := TIMM_NAME.fullmatch(name)):
        return None
    architecture = match["architecture"]
    if family_of(architecture) is None:
        if is_transformer(architecture) or "_in" in (match["tag"] or ""):
            raise refusal(f"{name} is no folder, and names", architecture)
        return None
    if not match["tag"]:
        raise ModelImportError(
            f"{name} is no folder, and names no weights. Add their tag as the hub lists it, as in resnet18.a1_in1k."
        )
    return f"timm/{name}"


def _licence_on_card(source: _Folder | _Repository) -> str | None:
    """Reads `license:` in the card's front matter."""
    try:
        with source.fetch(CARD_FILE).open("rb") as card:
            text = card.read(CARD_HEAD_BYTES).decode(errors="replace")
    except (ModelImportError, OSError):
        return None
    front = text.partition("\n---")[0] if text.startswith("---") else ""
    stated = re.search(r"^license:(.*)", front, re.MULTILINE)
    return licence_name(stated[1].strip().strip("'\"")) if stated else None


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
