"""A first net for a batch folder, and the options that train it. It follows from the folder's meta alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from providers.atomic import replacing
from providers.datasets.assembling import COUNTS_KEY, shape_of
from providers.datasets.layouts import SIGNAL_KEY
from providers.datasets.splitting import TRAIN
from providers.folder import Meta
from providers.sides import sides_text, size_text
from providers.tasks import CLASSES, LABELS, REGRESSION, task_of

LAYERS_FILE, PARAMS_FILE = "layers.cfg", "params.cfg"

_LAST_SIDE = 5  # the image is halved until it is this small
_WORKING_SIDE = 48  # larger images are first shrunk by strides
_LEAST_SIDE_TO_CROP = 24
_MOST_FILTERS = 256
_WORKING_LENGTH, _SIGNAL_TAPS = 512, 9  # longer signals are first shrunk by strides
_FEW_CASES, _MANY_CASES = 5_000, 100_000
_STEPS = 3_000  # the aim for a run, within the limits on epochs
_LEAST_EPOCHS, _MOST_EPOCHS = 15, 100
_LONG_EPOCH = 50  # in batches. By default a longer one is tested on the way too
_UNEVEN = 3  # the commonest class has this many times the cases of the rarest

_OUTPUT_NOTES = {
    CLASSES: "The second number that logprob reports is the error rate.",
    LABELS: "Each output is the probability of one label.",
    REGRESSION: "Targets are scaled to variance 1, so always guessing their mean costs 1 for each.",
}


@dataclass(frozen=True)
class Starter:
    layers: str
    params: str
    options: dict[str, str | int]

    def write(self, folder: Path) -> None:
        for name, text in (LAYERS_FILE, self.layers), (PARAMS_FILE, self.params):
            with replacing(folder / name) as file:
                file.write(text.encode())


class _Chain:
    """Sections of a definition file, each of which reads the one before unless it says otherwise."""

    def __init__(self) -> None:
        self.sections = ["[data]\ntype=data\ndataIdx=0\n", "[labels]\ntype=data\ndataIdx=1\n"]
        self.last = "data"

    def add(self, name: str, kind: str, **keys: object) -> None:
        lines = (f"{key}={value}\n" for key, value in {"type": kind, "inputs": self.last, **keys}.items())
        self.sections.append(f"[{name}]\n{''.join(lines)}")
        self.last = name

    def add_normalised(self, name: str, kind: str, **keys: object) -> None:
        self.add(f"{kind}{name}", kind, **keys, initW=0.05, useBias=0)
        self.add(f"norm{name}", "batchnorm", neuron="relu")


def are_uneven(class_counts: Iterable[int]) -> bool:
    """Whether classes with these training cases call for `classWeights=balanced`. One without cases does not count."""
    counts = [count for count in class_counts if count]
    return bool(counts) and max(counts) >= _UNEVEN * min(counts)


def needs_balancing(meta: Meta) -> bool:
    return task_of(meta) == CLASSES and are_uneven(meta.get(COUNTS_KEY, {}).get(TRAIN, ()))


def holds_pixels(meta: Meta) -> bool:
    """Whether the values run from 0 to 255, and not on any scale."""
    return meta.get("recipe", {}) is not None


def starter_for(meta: Meta) -> Starter:
    channels, height, width = shape_of(meta)
    task, outputs = task_of(meta), len(meta["label_names"])
    batches = list(meta["parts"][TRAIN].values())
    cases = sum(batches)
    is_mask = task != CLASSES and height * width > 1 and outputs % (height * width) == 0
    # A shifted crop would leave a mask behind, and move what a regression may have to locate or measure.
    may_crop = task != REGRESSION and not is_mask and min(height, width) >= _LEAST_SIDE_TO_CROP
    border = min(height, width) // 16 if may_crop else 0

    net = _Chain()
    if not holds_pixels(meta):
        net.add("scaled", "batchnorm")
    if meta.get(SIGNAL_KEY):
        features = _add_signal_convolutions(net, width, cases, keeps_places=task == REGRESSION or is_mask)
    elif min(height, width) == 1:
        features = 128 if cases < _FEW_CASES else 256
        for layer in "1", "2":
            net.add_normalised(layer, "fc", outputs=features)
    else:
        features = _add_convolutions(net, min(height, width) - 2 * border, cases)
        features = features * max(height, width) // min(height, width)
    net.add("drop", "dropout2")
    _add_output(net, task, outputs)

    size = size_text(height, width)
    title = f"# A starter net for {cases:,} training cases of {channels}x{size}. {_OUTPUT_NOTES[task]}\n"
    params = _params(task, features, outputs, net.last)
    if needs_balancing(meta):
        params += (
            "# The classes are uneven, so training counts the cases of a rare one for more.\nclassWeights=balanced\n"
        )
    return Starter("\n".join([title, *net.sections]), params, _options(meta, batches, border))


def _add_convolutions(net: _Chain, side: int, cases: int) -> int:
    """Returns how many values they give for a square image."""
    filters = 16 if cases < _FEW_CASES else 32 if cases < _MANY_CASES else 64
    is_large, stage = side > _WORKING_SIDE, 1
    while side > _WORKING_SIDE:
        size = 5 if stage == 1 else 3
        net.add_normalised(str(stage), "conv", filters=filters, filterSize=size, padding=(size - 1) // 2, stride=2)
        side, stage = side // 2 + 1, stage + 1
    filters *= 2 if is_large else 1
    while True:
        for part in "ab":
            net.add_normalised(f"{stage}{part}", "conv", filters=filters, filterSize=3, padding=1)
        net.add(f"pool{stage}", "pool", pool="max", sizeX=2, stride=2)
        side = math.ceil(side / 2)
        if side <= _LAST_SIDE:
            return filters * side * side
        filters, stage = min(2 * filters, _MOST_FILTERS), stage + 1


def _add_signal_convolutions(net: _Chain, length: int, cases: int, keeps_places: bool) -> int:
    """Halves the signal until a filter sees all of it, so that slow waves count too. Returns how many values are left.

    Unless it `keeps_places`, their mean follows, for which it does not matter where a pattern lies.
    """
    filters, stage = 32 if cases < _MANY_CASES else 64, 1
    while length > _WORKING_LENGTH:
        net.add_normalised(str(stage), "conv", filters=filters, filterSize="1x15", stride="1x4", padding="same")
        length, stage = math.ceil(length / 4), stage + 1
    most_filters = 2 * filters
    while True:
        net.add_normalised(str(stage), "conv", filters=filters, filterSize=f"1x{_SIGNAL_TAPS}", padding="same")
        if length <= _SIGNAL_TAPS:
            break
        net.add(f"pool{stage}", "pool", pool="max", sizeX="1x2", stride="1x2")
        length, stage, filters = math.ceil(length / 2), stage + 1, min(filters + filters // 2, most_filters)
    if keeps_places:
        return filters * length
    net.add("mean", "pool", pool="avg", **{"global": "true"})
    return filters


def _add_output(net: _Chain, task: str, outputs: int) -> None:
    if task == REGRESSION:
        net.add("outputs", "fc", outputs=outputs, initW=0.001)
        net.add("difference", "eltsum", inputs="outputs,labels", coeffs="1,-1")
        net.add("sqerr", "cost.sum2")
        return
    net.add("scores", "fc", outputs=outputs, initW=0.01)
    if task == LABELS:
        net.add("probs", "neuron", neuron="logistic")
        net.add("bce", "cost.bce", inputs="labels,probs")
    else:
        net.add("probs", "softmax")
        net.add("logprob", "cost.logreg", inputs="labels,probs")


def _params(task: str, features: int, outputs: int, cost: str) -> str:
    """The parameter file. Under a squared error, a last layer with more inputs needs a lower rate, or it diverges."""
    text = (
        "# [DEFAULT] gives its keys to all layers. The rates fall to a hundredth over the run.\n\n"
        f"[DEFAULT]\n{_rates(0.02)}momW=0.9\nmomB=0.9\nwc=0.0005\n\n"
    )
    if task == REGRESSION:
        coeff = 0.5 / math.sqrt(outputs)
        return f"{text}[drop]\nkeep=0.9\n\n[outputs]\n{_rates(1 / features)}\n[{cost}]\ncoeff={coeff:.3g}\n"
    return f"{text}[drop]\nkeep=0.7\n\n[{cost}]\ncoeff=1\n"


def _rates(base: float) -> str:
    return "".join(f"{key}=linear[base={base:.2g};tgtFactor=100]\n" for key in ("epsW", "epsB"))


def _options(meta: Meta, batches: list[int], border: int) -> dict[str, str | int]:
    options: dict[str, str | int] = {}
    _, height, width = shape_of(meta)
    if meta["dp_type"] == "image":
        options["--inner-size"] = sides_text((height - 2 * border, width - 2 * border))
    elif border or meta["dp_type"] != "cifar" or (meta.get("mirror", 1) and min(height, width) > 1):
        options |= {"--data-provider": "cifar-cropped", "--crop-border": border}
    mini = min(32 if sum(batches) < _FEW_CASES else 64 if sum(batches) < _MANY_CASES else 128, max(batches))
    epochs = min(max(round(_STEPS * mini / sum(batches) / 5) * 5, _LEAST_EPOCHS), _MOST_EPOCHS)
    options |= {"--mini": mini, "--epochs": epochs}
    return options | {"--test-freq": len(batches)} if len(batches) > _LONG_EPOCH else options
