"""Finds the net that --model names: a run or a checkpoint as it is, and any other model by importing it."""

from collections.abc import Callable
from pathlib import Path

from gpumodel.checkpoint import load_for_use
from gpumodel.errors import UserError
from gpumodel.experiments.command import has_checkpoint
from gpumodel.experiments.importing import import_model, is_onnx
from gpumodel.experiments.transfer import SCRATCH
from gpumodel.experiments.transfer.backbone import Backbone
from gpumodel.interop.timm import HubUnreachableError, look_up_pretrained
from gpumodel.interop.timm.source import WEIGHTS_FILE
from gpumodel.model.fine_tuning import load_donor
from providers.outputs import file_digest
from providers.paths import expand_home


def weights_digest(model: str) -> str | None:
    """Of the file that has the model's weights. None for a name on the hub, and for what `open_backbone` refuses."""
    if model == SCRATCH:
        return None
    path = expand_home(model)
    if has_checkpoint(path):
        path = load_for_use(path).path or path
    try:
        return file_digest(path / WEIGHTS_FILE if path.is_dir() else path)
    except OSError:
        return None


def open_backbone(model: str, folder: Path, say: Callable[[str], object]) -> tuple[Backbone, Path]:
    """Gives the backbone, and what --init-from takes for it."""
    path = find_weights(model, folder, say)
    return Backbone(load_donor(str(path)), model), path


def find_weights(model: str, folder: Path, say: Callable[[str], object]) -> Path:
    """A model that needs importing goes into `folder`."""
    path = expand_home(model)
    if not (has_checkpoint(path) or (path.is_file() and not is_onnx(model))):
        if not has_checkpoint(folder):
            _import(model, folder, say)
        path = folder
    return path


def _import(model: str, folder: Path, say: Callable[[str], object]) -> None:
    try:
        if not is_onnx(model):
            found = look_up_pretrained(model)
            size = f"{found.size / 1e6:,.0f} MB" if found.size else "size unknown"
            facts = f"{found.name} ({size}, {f'licence {found.licence}' if found.licence else 'no licence stated'})"
            say(f"Starting from {facts}" if found.is_cached else f"Fetching {facts} from the Hugging Face hub")
        import_model(model, folder)
    except HubUnreachableError as error:
        raise UserError(
            f"The pretrained net {model} has to be fetched once, and the Hugging Face hub cannot be reached. "
            "If this machine is offline, give --model a folder with a net (a run, or timm's config.json and "
            f"model.safetensors), or --model {SCRATCH} to start from random weights.\nThe cause: {error.__cause__}"
        ) from error
