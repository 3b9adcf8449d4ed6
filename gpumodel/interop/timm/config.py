"""What timm's config.json says about a model: its kind, its classes and its preprocessing."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumodel.interop.imported import ModelImportError
from providers.normalisation import Normalisation
from providers.recipe import Recipe

# Other ResNets of timm's have other stems, shortcuts or neurons, some of them with the very same tensors.
ARCHITECTURES = (*(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152)), "wide_resnet50_2", "wide_resnet101_2")
# Arguments of a model that show in its tensors, or that matter only to its training.
HARMLESS = ("num_classes", "in_chans", "zero_init_last", "drop_rate", "drop_path_rate", "drop_block_rate")
IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")
LARGEST_SIDE = 2048


@dataclass(frozen=True)
class Config:
    architecture: str
    recipe: Recipe
    normalisation: Normalisation
    labels: dict[int, str]  # by class number; there may be none, or gaps

    def class_names(self, count: int) -> list[str]:
        """Names the classes. As timm does, it takes 1,000 unnamed ones for ImageNet's."""
        if count == 1000 and not self.labels:
            return IMAGENET_CLASSES.read_text("utf-8").splitlines()
        return [self.labels.get(number, str(number)) for number in range(count)]


def read_config(path: Path) -> Config:
    try:
        config = json.loads(path.read_bytes())
        _require_plain_resnet(config, path)
        settings = config["pretrained_cfg"]
        return Config(config["architecture"], _recipe(settings, path), _normalisation(settings), _labels(config))
    except (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        raise ModelImportError(f"{path} is not a config as timm writes it ({error!r}). Fetch it again.") from error


def _require_plain_resnet(config: dict[str, Any], path: Path) -> None:
    architecture = config.get("architecture")
    if architecture is None:
        problem = "names no 'architecture', so it is not a model of timm's"
    elif architecture not in ARCHITECTURES:
        problem = f"describes a {architecture!r}"
    elif altered := _alterations(config):
        problem = f"alters {architecture} by {', '.join(map(repr, altered))}"
    else:
        return
    raise ModelImportError(f"{path} {problem}. Only these of timm's can be imported: {', '.join(ARCHITECTURES)}.")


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
    if settings.get("crop_mode", "center") != "center" or resampling not in ("bicubic", "bilinear"):
        raise ModelImportError(f"{path}: 'crop_mode' must be center, and 'interpolation' bicubic or bilinear.")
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
