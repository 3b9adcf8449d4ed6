"""How to fine-tune a backbone: the size of the images, the rates and the length, from the data and the device."""

import math
from dataclasses import dataclass

from gpumodel.errors import UserError
from gpumodel.example.starter import Starter, holds_pixels, needs_balancing
from gpumodel.experiments.transfer.backbone import Backbone
from gpumodel.net import Shape
from gpumodel.net.layers.batchnorm import Standardising
from gpumodel.ranks.gpus import has_usable_gpu
from gpumodel.runs.metrics import BRIER_SKILL
from providers.cores import usable_cores
from providers.datasets.assembling import shape_of
from providers.datasets.splitting import TEST, TRAIN
from providers.folder import Meta
from providers.normalisation import WHITE
from providers.sides import Sides, picture_size_text, sides_text
from providers.tasks import REGRESSION, task_of

_SIDE_STEP = 32  # most backbones halve an image five times
_LEAST_SIDE = 128  # their features are poor on smaller images, so those are enlarged
_TRAINING_PASSES = 3  # a training step costs about as much as three forward passes

# The work that a run may take, as seconds at a nominal speed. Nothing is timed, so that a command repeats itself.
_CORE_FLOPS, _GPU_FLOPS = 3.5e10, 1e13
_BRIEF_SECONDS = 60  # a run gets more than the least epochs only within this
_LONG_SECONDS = 1800  # the images shrink if the least epochs would take longer
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 10

_MINIBATCHES = {2_000: 16, 20_000: 32, math.inf: 64}  # by the most training cases
_RATE = 0.003  # as a share of the weights' scale, which differs fivefold between common backbones
_RATE_WITHOUT_NORMS = 0.2  # norms that an exporter has folded into the weights leave some filters tiny
_CASES_FOR_RATE, _MOST_RATE_FACTOR = 1000, 2  # the rate goes with the root of the cases: few justify little change
_ENOUGH_TO_CHOOSE = 1000  # with fewer cases to validate on, the best of many epochs would be the luckiest
_LEAST_CROP_AREA = 0.7


@dataclass(frozen=True)
class Budget:
    flops_per_second: float

    @classmethod
    def of(cls, device: str, threads: int) -> "Budget":
        return cls(_GPU_FLOPS if device != "cpu" and has_usable_gpu() else _CORE_FLOPS * (threads or usable_cores()))

    def epochs_in(self, seconds: float, forward_flops: int, cases: int) -> float:
        return seconds * self.flops_per_second / (_TRAINING_PASSES * max(forward_flops, 1) * cases)


def choose_side(backbone: Backbone, own_side: float, cases: int, budget: Budget) -> Sides:
    """The size at which the backbone is to see images of about `own_side` a side. An oblong one keeps its own."""
    usual = backbone.image.height
    if usual != backbone.image.width:
        return usual, backbone.image.width
    side = min(usual, max(_LEAST_SIDE, _SIDE_STEP * math.ceil(2 * own_side / _SIDE_STEP)))
    if not backbone.takes(side, side):
        return usual
    while side - _SIDE_STEP >= _LEAST_SIDE and backbone.takes(side - _SIDE_STEP, side - _SIDE_STEP):
        if budget.epochs_in(_LONG_SECONDS, backbone.flops(side, side), cases) >= _LEAST_EPOCHS:
            break
        side -= _SIDE_STEP
    return side


def fine_tuning_for(
    meta: Meta, backbone: Backbone, budget: Budget, keeps_size: bool = False, has_normalisation: bool = False
) -> Starter:
    """The two files and the options. Unless `keeps_size`, the net enlarges images that are too small for it.

    `has_normalisation` says that the user gives --normalize.
    """
    served, task = Shape(*shape_of(meta)), task_of(meta)
    scaling = scaling_options(backbone, served.channels, holds_pixels(meta), has_normalisation)
    backbone.require_channels(served.channels)
    enlargement = _enlargement(served, backbone, keeps_size)
    cases = sum(meta["parts"][TRAIN].values())
    flops = backbone.flops(int(served.height * enlargement), int(served.width * enlargement))
    epochs = min(max(int(budget.epochs_in(_BRIEF_SECONDS, flops, cases)), _LEAST_EPOCHS), _MOST_EPOCHS)
    minibatch = next(size for most, size in _MINIBATCHES.items() if cases <= most)

    options: dict[str, str | int] = {"--mini": minibatch, "--epochs": epochs, "--fit-head": 1}
    options |= _input_options(meta, served) | scaling
    if task != REGRESSION and min(served.height, served.width) > 1:  # a crop changes what a regression may measure
        options["--resized-crop"] = str(_LEAST_CROP_AREA)
    if TEST in meta["parts"]:
        options["--test-freq"] = len(meta["parts"][TRAIN])
        options |= {"--keep-best": 1} | ({} if task == REGRESSION else {"--metric": BRIER_SKILL})
        if sum(meta["parts"][TEST].values()) < _ENOUGH_TO_CHOOSE:
            options["--best-of"] = "ends"
    layers = backbone.definition(served, enlargement, task, len(meta["label_names"]))
    return Starter(layers, _params(backbone, task, cases, needs_balancing(meta)), options)


def _enlargement(served: Shape, backbone: Backbone, keeps_size: bool) -> float:
    usual, shorter = backbone.image, min(served.height, served.width)
    wanted = 1 if keeps_size or shorter == 1 else max(min(_LEAST_SIDE, usual.height, usual.width) / shorter, 1)
    for factor in wanted, usual.height / served.height:
        if backbone.takes(int(served.height * factor), int(served.width * factor)):
            return factor
    raise UserError(
        f"{backbone.title} takes images of {picture_size_text(usual.height, usual.width)}, and those of the data, "
        f"{picture_size_text(served.height, served.width)}, cannot be scaled to that. "
        "Give another --model, or --model scratch."
    )


def _input_options(meta: Meta, served: Shape) -> dict[str, str | int]:
    """The net sees whole images."""
    options: dict[str, str | int] = {}
    if meta.get("dp_type") == "image":
        options["--inner-size"] = sides_text((served.height, served.width))
    elif min(served.height, served.width) > 1:
        options |= {"--data-provider": "cifar-cropped", "--crop-border": 0}
    return options


def scaling_options(
    backbone: Backbone, channels: int, are_pixels: bool, has_normalisation: bool
) -> dict[str, str | int]:
    """Normalises images as the backbone's were. `has_normalisation` says that the user gives --normalize."""
    options: dict[str, str | int] = {}
    record = backbone.trained.recorded
    if are_pixels and (record.served_as_stored or record.pixel_type == "float32") and not has_normalisation:
        raise UserError(
            f"{backbone.title} does not say how pixels are to be scaled for it. Give --normalize as it was trained: "
            "often imagenet, or 0/1 for values from 0 to 1."
        )
    if normalisation := record.normalisation:
        if not are_pixels and record.pixel_type == "uint8":
            options["--normalize"] = "data"
        elif channels < len(normalisation.mean):
            mean, std = (sum(values) / len(values) / WHITE for values in (normalisation.mean, normalisation.std))
            options["--normalize"] = f"{mean:.4g}/{std:.4g}"
    elif record.served_as_stored:
        options["--normalize"] = f"0/{1 / WHITE}"
    return options


def rate_for(backbone: Backbone, share: float) -> float:
    """Adam's rate, as a share of the scale of the backbone's weights."""
    has_norms = any(isinstance(layer, Standardising) for layer in backbone.body.trainable.values())
    return share * (backbone.weight_scale or 1) * (1 if has_norms else _RATE_WITHOUT_NORMS)


def _params(backbone: Backbone, task: str, cases: int, is_uneven: bool) -> str:
    rate = rate_for(backbone, _RATE * min(math.sqrt(cases / _CASES_FOR_RATE), _MOST_RATE_FACTOR))
    rates = "".join(f"{key}=cosine[base={rate:.2g};warmup=0.1]\n" for key in ("epsW", "epsB"))
    text = (
        "# [DEFAULT] gives its keys to all layers. frozen=true keeps a layer, or a group such as [conv*], as it is.\n\n"
        f"[DEFAULT]\noptimizer=adamw\n{rates}\n"
    )
    if any(layer.statistics for layer in backbone.body.trainable.values()):
        text += "# The head was fitted to features with these statistics.\n[@batchnorm]\nfrozenStats=true\n\n"
    text += f"{backbone.fixed_parameters(backbone.body.layers)}[{backbone.cost_name(task)}]\ncoeff=1\n"
    return text + "classWeights=balanced\n" * is_uneven
