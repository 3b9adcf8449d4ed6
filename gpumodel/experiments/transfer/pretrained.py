"""Finds the net that --model names: a run or a checkpoint as it is, and any other model by importing it."""

from collections.abc import Callable
from pathlib import Path

from gpumodel.checkpoint import checkpoint_files
from gpumodel.experiments.importing import import_model
from gpumodel.experiments.transfer.backbone import Backbone
from gpumodel.model.fine_tuning import load_donor
from providers.paths import expand_home

DEFAULT_MODEL = "timm/efficientnet_b0.ra_in1k"
SCRATCH = "scratch"


def open_backbone(model: str, folder: Path, say: Callable[[str], object]) -> tuple[Backbone, Path]:
    """Gives the backbone, and what --init-from takes for it. A model that needs importing goes into `folder`."""
    path = expand_home(model)
    if not (checkpoint_files(path) if path.is_dir() else path.exists() and path.suffix.lower() != ".onnx"):
        if not (folder.is_dir() and checkpoint_files(folder)):
            import_model(model, folder)
        path = folder
    return Backbone(load_donor(str(path)), model), path
