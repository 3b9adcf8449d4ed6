"""What timm's config.json says about a model: its kind, its classes and its preprocessing."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumodel.interop.imported import ModelImportError
from gpumodel.interop.timm.architectures import IMPORTABLE, family_of, is_transformer
from gpumodel.interop.timm.layer_files import Family
from providers.normalisation import Normalisation
from providers.recipe import Recipe

# Arguments of a model that show in its tensors, or that matter only to its training.
HARMLESS = ("num_classes", "in_chans", "zero_init_last", "drop_rate", "drop_path_rate", "drop_block_rate")
IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")
LARGEST_SIDE = 2048


@dataclass(frozen=True)
class Config:
    architecture: str
    family: Family
    recipe: Recipe
    normalisation: Normalisation
    labels: dict[int, str]  # by class number; there may be none, or gaps
    licence: str | None

    def class_names(self, count: int) -> list[str]:
        """Names the classes. As timm does, it takes 1,000 unnamed ones for ImageNet's."""
        if count == 1000 and not self.labels:
            return IMAGENET_CLASSES.read_text("utf-8").splitlines()
        return [self.labels.get(number, str(number)) for number in range(count)]


def read_config(path: Path) -> Config:
    try:
        config = json.loads(path.read_bytes())
        family, settings = _family(config, path), config["pretrained_cfg"]
        recipe, licence = _recipe(settings, path), licence_name(settings.get("license"))
        return Config(config["architecture"], family, recipe, _normalisation(settings), _labels(config), licence)
    except (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        raise ModelImportError(f"{path} is not a config as timm writes it ({error!r}). Fetch it again.") from error


def refusal(subject: str, architecture: str) -> ModelImportError:
    """`subject` is followed by what the model is."""
    kind = f"a {architecture[:80]!r}"
    if is_transformer(architecture):
        kind = f"a transformer ({architecture[:80]!r}), and gpumodel has no attention layers"
    return ModelImportError(
        f"{subject} {kind}. Only these of timm's can be imported: {IMPORTABLE}. "
        "Export any other convolutional net to ONNX, and import that file."
    )


def licence_name(stated: object) -> str | None:
    """The text, if it is a name that is safe to print."""
    return stated if isinstance(stated, str) and re.fullmatch(r"\w[\w .+-]{0,79}", stated, re.ASCII) else None


def _family(config: dict[str, Any], path: Path) -> Family:
    architecture = config.get("architecture")
    if architecture is None:
        if is_transformer(kind := str(config.get("model_type"))):
            raise refusal(f"{path} describes", kind)
        raise ModelImportError(
            f"{path} names no 'architecture', so it is not a model of timm's. Export it to ONNX, and import that file."
        )
    if (family := family_of(architecture)) is None:
        raise refusal(f"{path} describes", architecture)
    if altered := _alterations(config):
        raise ModelImportError(
            f"{path} alters {architecture} by {', '.join(map(repr, altered))}. Export it to ONNX, and import that file."
        )
    return family


def _alterations(config: dict[str, Any]) -> list[str]:
    arguments = {"global_pool": config.get("global_pool", "avg")} | (config.get("model_args") or {})
    return [
        name for name, value in arguments.items() if name not in HARMLESS and (name, value) != ("global_pool", "avg")
    ]


def _recipe(settings: dict[str, Any], path: Path) -> Recipe:
    """Reads how photos were fitted, for the size at which the net was trained."""
    channels, height, width = map(int, settings["input_size"])
    share, resampling = float(settings.get("crop_pct", 0.875)), settings.get("interpolation", "bicubic")
    if not (channels in (1, 3) and height == width and 0 < height <= height / share <= LARGEST_SIDE):
        raise ModelImportError(
            f"{path}: 'input_size' must be a square of 1 or 3 channels, and 'crop_pct' at most 1; together they may "
            f"ask for images of at most {LARGEST_SIDE} pixels a side."
        )
    mode = settings.get("crop_mode", "center")
    if not (mode == "center" or (mode, share) == ("squash", 1)) or resampling not in ("bicubic", "bilinear"):
        raise ModelImportError(
            f"{path}: 'crop_mode' must be center, or squash with a 'crop_pct' of 1, and 'interpolation' bicubic or "
            "bilinear."
        )
    if mode == "squash":
        return Recipe(height, width, channels, fit="squash", filter=resampling)
    return Recipe(height, width, channels, filter=resampling, shorter_side=math.floor(height / share))


def _normalisation(settings: dict[str, Any]) -> Normalisation:
    mean, std = (tuple(map(float, settings[key])) for key in ("mean", "std"))
    if not (
        len(mean) == len(std) == settings["input_size"][0] and all(map(math.isfinite, mean + std)) and min(std) > 0
    ):
        raise ValueError("'mean' and 'std' need a number for each channel, and each 'std' must be above 0")
    return Normalisation.of_fractions(mean=mean, std=std)


def _labels(config: dict[str, Any]) -> dict[int, str]:
    names, descriptions = config.get("label_names") or [], config.get("label_descriptions") or {}
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(number): str(descriptions.get(name, name)) for number, name in numbered}
