"""The definition files of a U-Net and of an autoencoder, and their parameter file."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpumodel.errors import UserError
from gpumodel.experiments.transfer.backbone import Backbone, described_sections, section
from gpumodel.inference import TrainedNet
from gpumodel.inference.head import needed_for
from gpumodel.net import Shape
from providers.pixelwise.reading import IGNORED
from providers.pixelwise.task import AUTOENCODE, DENOISE, MASKS, PICTURES, PixelTask

HALVINGS = 4  # as in the first U-Net. A fifth would hold most of a backbone's weights, for a few pixels of a patch
PIXELS, SCORES = "pixels", "decoder.scores"
CODE_CHANNELS = 8  # for each of the picture's, at an eighth of its side: an eighth of its values

_RATE = 0.003
_SCORES_RATE = 0.02  # Adam moves a weight by about its rate in a step, and these few must grow for the net to be sure
_THIN = 16  # filters

_BLOCKS = """\
# One or two 3x3 convolutions, each with a batch norm and a ReLU.
[convs]
type=block
stride=1
twice=true
[convs.conv1]
type=conv
filters=%(filters)s
filterSize=3
padding=1
stride=%(stride)s
rounding=floor
useBias=false
initWFunc=he()
[convs.norm1]
type=batchnorm
neuron=relu
[convs.conv2]
if=%(twice)s
type=conv
filters=%(filters)s
filterSize=3
padding=1
useBias=false
initWFunc=he()
[convs.norm2]
if=%(twice)s
type=batchnorm
neuron=relu

# Enlarges its first input to the size of its second, and with `skip` joins that to it.
[rise]
type=block
twice=true
skip=true
[rise.narrow]
type=conv
inputs=input[0]
filters=%(filters)s
filterSize=1
useBias=false
initWFunc=he()
[rise.enlarge]
type=upsample
inputs=narrow,input[1]
method=bilinear
[rise.join]
if=%(skip)s
type=concat
inputs=enlarge,input[1]
[rise.mix]
type=convs
filters=%(filters)s
twice=%(twice)s

"""


@dataclass(frozen=True)
class Body:
    """A net without its last convolution."""

    text: str
    features: str  # the layer that this will read
    pixels: str = PIXELS  # the data layer
    own_rates: str = ""  # sections of the parameter file, for the layers that start trained


def new_body(task: PixelTask) -> Body:
    """Masks need the wider view, and pictures more filters for their detail."""
    widths = [_finest_filters(task), 32, 64, 128, 256] if task.kind == MASKS else [32, 64, 128]
    if task.kind == AUTOENCODE:
        widths = [16, 32, 64, 128]
    levels: list[tuple[str, int]] = []
    text = _BLOCKS + section(PIXELS, {"type": "data", "dataIdx": 0})
    for halvings, filters in enumerate(widths):
        source, keys = levels[-1][0] if levels else PIXELS, {"stride": 2} if halvings else _once_if(filters)
        levels.append((f"encoder.{2**halvings}", filters))
        text += section(levels[-1][0], {"type": "convs", "inputs": source, "filters": filters, **keys})
    (deepest, _), skip = levels.pop(), {}
    if task.kind == AUTOENCODE:
        code = {"filters": CODE_CHANNELS * task.pictures.channels, "filterSize": 1, "initWFunc": "he()"}
        text += "# All that the decoder learns of a picture passes through here.\n"
        text += section("code", {"type": "conv", "inputs": deepest, **code})
        text += section("decoder.8", {"type": "convs", "inputs": "code", "filters": widths[-1]})
        deepest, skip = "decoder.8", {"skip": "false"}
    steps = [(2**halvings, *level) for halvings, level in enumerate(levels)]
    return Body(text + _decoder(deepest, steps, skip), "decoder.1")


def body_on(backbone: Backbone, task: PixelTask, patch: Shape, rate: float) -> Body:
    """A U-Net whose encoder is the backbone, and learns at this rate."""
    backbone.require_channels(patch.channels)
    encoder = backbone.encoder(patch, HALVINGS)
    *skips, (_, deepest) = encoder.stages.items()
    detail = {"type": "convs", "inputs": encoder.pixels, "filters": _THIN, "twice": "false"}
    text = f"{encoder.text}# The decoder. The number in a name says by what the picture's sides are divided there.\n\n"
    text += _BLOCKS + section("decoder.detail", detail)
    steps = [(1, "decoder.detail", _finest_filters(task)), *((stride, name, 16 * stride) for stride, name in skips)]
    rates = f"# The encoder starts trained. frozen=true would keep it as it is.\n[DEFAULT]\n{_optimiser(rate)}\n"
    rates += f"[decoder.*]\n{_rates(_RATE)}\n{backbone.fixed_parameters(encoder.layers)}"
    return Body(text + _decoder(deepest, steps, {}), "decoder.1", encoder.pixels, rates)


def body_of(donor: TrainedNet, title: str) -> Body:
    """That of an earlier run of this kind."""
    net = donor.net
    if SCORES not in net.layers:
        raise UserError(f"{title} has layers of its own. Give the new net with --layer-def and --layer-params.")
    sections = described_sections(net)
    body = needed_for(net, net.layers[SCORES].inputs)
    names = [name for name in sections if name in body.layers]
    rates = f"[DEFAULT]\n{_optimiser(_RATE / 3)}\n"
    return Body("".join(sections[name] for name in names), names[-1], names[0], rates)


def _finest_filters(task: PixelTask) -> int:
    return _THIN if 2 * task.outputs <= _THIN else 2 * _THIN


def _once_if(filters: int) -> dict[str, object]:
    """With so few filters, a second convolution would cost more in memory traffic than it gives."""
    return {"twice": "false"} if filters <= _THIN else {}


def _decoder(deepest: str, steps: Sequence[tuple[int, str, int]], keys: dict[str, str]) -> str:
    """Each step, from the finest, has its stride, the layer of that size, and its filters."""
    text = ""
    for stride, skip, filters in reversed(steps):
        own = {"type": "rise", "inputs": f"{deepest},{skip}", "filters": filters, **_once_if(filters), **keys}
        text += section(deepest := f"decoder.{stride}", own)
    return text


def layer_files(body: Body, task: PixelTask) -> tuple[str, str]:
    """Gives the texts of the definition file and the parameter file."""
    corrects = task.kind in (PICTURES, DENOISE) and task.outputs == task.pictures.channels
    first_weights = {"initWFunc": "", "initW": 0} if corrects else {"initWFunc": "he()"}
    scores = {"filters": task.outputs, "filterSize": 1, "useBias": "true", **first_weights}
    layers = body.text + section(SCORES, {"type": "conv", "inputs": body.features, **scores})
    params = body.own_rates or f"[DEFAULT]\n{_optimiser(_RATE)}\n"
    if task.kind == MASKS:
        layers += section("probs", {"type": "softmax", "perPixel": "true"})
        layers += section("masks", {"type": "data", "dataIdx": 1})
        for name, kind in ("logprob", "cost.pixels"), ("overlap", "cost.dice"):
            layers += section(name, {"type": kind, "inputs": "masks,probs"})
        params += f"[{SCORES}]\n{_rates(_SCORES_RATE)}\n"
        params += "# The Dice cost counts a rare class as much as a common one.\n"
        return layers.rstrip() + "\n", f"{params}[logprob,overlap]\ncoeff=1\nignore={IGNORED}\n"
    answer = SCORES
    if corrects:
        layers += "# The net learns only what to change.\n"
        layers += section(answer := "picture", {"type": "eltsum", "inputs": f"{SCORES},{body.pixels}"})
    layers += section("targets", {"type": "data", "dataIdx": 1})
    layers += section("error", {"type": "cost.sum2", "inputs": f"targets,{answer}", "mean": "true"})
    return layers.rstrip() + "\n", f"{params}[error]\ncoeff=1\n"


def _optimiser(rate: float) -> str:
    return f"optimizer=adamw\n{_rates(rate)}"


def _rates(rate: float) -> str:
    return "".join(f"{key}=cosine[base={rate:.2g};warmup=0.05]\n" for key in ("epsW", "epsB"))
