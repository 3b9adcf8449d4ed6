"""One table of small nets that covers every layer type, neuron and cost, at awkward sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpumodel.net import DataSpec, Shape, initial_state
from gpumodel.net.layers.batchnorm import PerChannel
from tests.helpers import own_layers
from tests.helpers.net_files import RATES, net_from

MINE = own_layers.__file__
CLASSES = 5
WIDE = Shape(3, 5, 7)


@dataclass(frozen=True)
class Case:
    """`layers` read `in`, a learning layer of shape `image`, and end in `x`; a cost's case also has `scores`."""

    layers: str
    parameters: str = ""
    image: Shape = WIDE
    exact_gradient: bool = True  # false where finite differences are meant to disagree
    formula: Callable | None = None  # the test output of `x` in NumPy, from its inputs as (cases, values)

    def net(self):
        source = f"[data] type=data dataIdx=0 [in] type=local inputs=data filters={self.image.channels} filterSize=1"
        if "type=cost" in self.layers or ":Picked" in self.layers:
            source += " initW=0.5" + f" [scores] type=fc inputs=in outputs={CLASSES} initW=0.2" * (
                "scores" in self.layers
            )
            head = ""
        else:
            source += " initW=0.5"
            head = "[out] type=fc inputs=x outputs=2 initW=0.1 [cost] type=cost.sum2 inputs=out"
        data = DataSpec({0: self.image.size, 1: 1, 2: CLASSES, 3: CLASSES, 4: self.image.pixels}, {0: self.image})
        return net_from(f"{source} {self.layers} {head}", f"{RATES} {self.parameters}", data)

    @cached_property
    def types(self):
        return {layer.type for layer in self.net().layers.values()}

    def matrices(self, cases=3, seed=0):
        """Images, class numbers, tags of 0 or 1, soft targets, and class numbers for pixels, some of them too large."""
        random = np.random.default_rng(seed)
        matrices = [
            random.standard_normal((self.image.size, cases)),
            random.integers(CLASSES, size=(1, cases)),
            random.random((CLASSES, cases)) < 0.4,
            random.random((CLASSES, cases)),
            random.integers(self.image.channels + 1, size=(self.image.pixels, cases)),
        ]
        return [matrix.astype(np.float32) for matrix in matrices]


def busy_state(net, seed=0):
    """A first state in which no bias or statistic has a value that would hide a mistake."""
    state, random = initial_state(net, seed), np.random.default_rng(seed)
    for name, layer in net.trainable.items():
        if layer.use_bias:
            state[name]["biases"] += random.normal(0, 0.2, layer.bias_shape)
        if isinstance(layer, PerChannel):
            for array in (state[name]["weights"][0], *(state[name][key] for key in layer.statistics)):
                array += random.random(layer.bias_shape)
    return state


def one(keys, parameters="", **options):
    return Case(f"[x] inputs=in {keys}", parameters and f"[x] {parameters}", **options)


def neuron(spec):
    return one(f"type=neuron neuron={spec}")


def on_positive(spec):
    return Case(f"[p] type=neuron inputs=in neuron=logistic [x] type=neuron inputs=p neuron={spec}")


def on_wide(spec):
    """Some values lie beyond 3 on either side."""
    return Case(f"[w] type=neuron inputs=in neuron=linear[3,0] [x] type=neuron inputs=w neuron={spec}", image=SIXTEEN)


def conv(image, keys, kind="conv"):
    return one(f"type={kind} initW=0.1 {keys}", image=Shape(*image))


def on_ties(keys):
    """`x` reads overlapping maxima, many of which are copies of their neighbours."""
    peaks = "[peaks] type=pool inputs=in pool=max sizeX=3 stride=1"
    return Case(f"{peaks} [x] inputs=peaks {keys}", image=Shape(17, 8, 9), exact_gradient=False)


def cost(kind, matrix, squash, parameters=""):
    layers = f"[t] type=data dataIdx={matrix} [p] inputs=scores {squash} [x] type=cost.{kind} inputs=t,p"
    return Case(layers, f"[x] coeff=0.7 {parameters}")


def pixel_cost(kind, parameters="", image=WIDE):
    layers = f"[t] type=data dataIdx=4 [p] type=softmax inputs=in perPixel=true [x] type=cost.{kind} inputs=t,p"
    return Case(layers, f"[x] coeff=0.7 {parameters}", image)


def transposed(image, keys):
    return conv(image, keys, "convtranspose")


SOFTMAX, LOGISTIC = "type=softmax", "type=neuron neuron=logistic"
WEIGHTS = "classWeights=1,2,0.5,0.1,3"
OTHER = "[other] type=conv inputs=in filters=3 filterSize=3 padding=1 initW=0.3"
SEVEN, SIX, SIXTEEN = Shape(7, 3, 2), Shape(6, 4, 5), Shape(16, 3, 2)
LARGE = Shape(33, 13, 11)  # a few of these are worth several threads to any kernel
CHAIN = (
    "[a] type=neuron inputs=in neuron=tanh[1,1] [b] type=dropout inputs=a [c] type=eltsum inputs=b,in neuron=logistic"
    " [d] type=concat inputs=c,in [x] type=rnorm inputs=d size=2 scale=1 pow=0.6 neuron=square"
)

CASES = {
    "fc": one("type=fc outputs=7 initW=0.2"),
    "fc-two-inputs-no-bias": Case("[x] type=fc inputs=in,data outputs=3 initW=0.2,0.1 useBias=0"),
    "fc-shared": Case("[x] type=fc inputs=in,data outputs=3 initW=0.2 weightSource=,x[0]", "[x] epsW=0.1,0.03"),
    "sfc": one("type=sfc outputs=2 parts=5 initW=0.2"),
    "conv": one("type=conv filters=5 filterSize=3 padding=1 initW=0.2"),
    "conv-overhang": one("type=conv filters=2 filterSize=4 stride=2 initW=0.2 sharedBiases=0"),
    "conv-gaps": one("type=conv filters=2 filterSize=1 stride=3 padding=2 initW=0.2"),
    "conv-modules": one("type=conv filters=2 filterSize=2 stride=2 modulesX=2 initW=0.2"),
    "conv-groups": one("type=conv filters=2 groups=3 filterSize=2 initW=0.2", image=SIX),
    "conv-sparse": one("type=conv filters=2 groups=4 randSparse=1 filterChannels=3 filterSize=2 initW=0.2", image=SIX),
    "conv-two-inputs": Case("[x] type=conv inputs=in,data filters=2 filterSize=3,1 padding=1,0 initW=0.2"),
    "conv-shared": Case(
        f"{OTHER} [x] type=conv inputs=other filters=3 filterSize=3 weightSource=other gpu=0", "[x] epsW=0.5"
    ),
    "conv-constrained": one("type=conv filters=2 filterSize=2 initW=0.2", "wball=0.9 wcNormMin=0.05 wcNormMax=0.06"),
    "conv-on-fc": Case(
        "[v] type=fc inputs=in outputs=18 initW=0.1 [x] type=conv inputs=v channels=2 filters=2 filterSize=2"
    ),
    "conv-floor": one("type=conv filters=2 filterSize=4 stride=2 padding=1 rounding=floor initW=0.2"),
    "conv-floor-1x1": conv((17, 6, 8), "filters=5 filterSize=1 stride=2 rounding=floor"),
    "conv-dilated": conv((17, 6, 8), "filters=5 filterSize=3 dilation=2 padding=2"),
    "conv-dilated-strided": conv((3, 9, 8), "filters=17 filterSize=2 dilation=3 stride=2 padding=1"),
    "conv-depthwise-key": conv((17, 5, 6), "depthwise=true filterSize=3 padding=1"),
    "conv-depthwise-doubling": conv((3, 7, 6), "depthwise=true filters=6 filterSize=3 dilation=2 padding=3"),
    "conv-same": conv((5, 6, 7), "filters=17 filterSize=3 stride=2 padding=same"),
    "conv-same-even": conv((3, 5, 6), "filters=2 filterSize=4 dilation=3 padding=same"),
    "conv-depthwise-same": conv((40, 8, 21), "depthwise=true filterSize=5 stride=2 padding=same"),
    "conv-1x7": conv((17, 4, 9), "filters=33 filterSize=1x7 padding=0x3"),
    "conv-3x1": conv((17, 6, 5), "filters=5 filterSize=3x1 padding=1x0 neuron=relu"),
    "conv-3x3-padded-across": conv((16, 12, 12), "filters=32 filterSize=3 padding=0x1"),
    "conv-depthwise-5x2": conv((17, 6, 5), "depthwise=true filterSize=5x2 padding=same"),
    "conv-signal": conv((9, 1, 40), "filters=17 filterSize=1x15 stride=1x4 padding=same"),
    "conv-two-strides": conv((5, 9, 11), "filters=8 filterSize=2x3 stride=3x1 dilation=1x2 padding=samex1"),
    "conv-depthwise-two-strides": conv((17, 9, 11), "depthwise=true filterSize=3 stride=1x2 dilation=2x1 padding=1"),
    "local-two-strides": conv((3, 5, 7), "filters=2 filterSize=2 stride=1x3 dilation=2x1", "local"),
    "local-2x3-same": conv((3, 5, 4), "filters=2 filterSize=2x3 stride=2 padding=same", "local"),
    "local-dilated-floor": conv((3, 7, 8), "filters=2 filterSize=2 dilation=2 stride=2 rounding=floor", "local"),
    "local": one("type=local filters=3 filterSize=3 stride=2 padding=1 initW=0.2", "wball=1"),
    "local-groups": one("type=local filters=2 groups=2 filterSize=2 initW=0.2", image=SIX),
    # Sizes at the edges of the vector kernels: parts of a vector or panel, depths above 256, rows above 192.
    "fc-deep": conv((17, 7, 5), "outputs=70 neuron=relu", "fc"),
    "fc-one-output": conv((1, 1, 1), "outputs=1", "fc"),
    "fc-many-outputs": conv((5, 1, 1), "outputs=300", "fc"),
    "sfc-many-parts": conv((13, 3, 1), "outputs=17 parts=13", "sfc"),
    "conv-3x3-one-channel": conv((1, 17, 15), "filters=1 filterSize=3"),
    "conv-3x3-17-to-33": conv((17, 9, 6), "filters=33 filterSize=3 padding=1 neuron=relu"),
    "conv-3x3-70-to-17": conv((70, 5, 4), "filters=17 filterSize=3 padding=2 useBias=0"),
    "conv-3x3-whole-vectors": conv((16, 12, 12), "filters=32 filterSize=3 padding=1"),
    "conv-3x3-far-padding": conv((5, 2, 3), "filters=70 filterSize=3 padding=6"),
    "conv-3x3-few-modules": conv((5, 11, 9), "filters=3 filterSize=3 modulesX=3"),
    "conv-3x3-own-biases": conv((3, 6, 5), "filters=17 filterSize=3 sharedBiases=0 neuron=relu"),
    "conv-3x3-very-deep": conv((270, 2, 1), "filters=5 filterSize=3 padding=1"),
    "conv-5x5-first": conv((3, 19, 22), "filters=17 filterSize=5 padding=2"),
    "conv-5x5-33-to-5": conv((33, 13, 12), "filters=5 filterSize=5"),
    "conv-5x5-on-a-pixel": conv((17, 1, 1), "filters=33 filterSize=5 padding=2"),
    "conv-1x1": conv((33, 3, 7), "filters=70 filterSize=1"),
    "conv-1x1-many-filters": conv((3, 2, 3), "filters=270 filterSize=1"),
    "conv-11x11-strided": conv((3, 24, 21), "filters=17 filterSize=11 stride=4"),
    "conv-stride-above-filter": conv((17, 8, 10), "filters=5 filterSize=2 stride=3"),
    "conv-many-modules": conv((5, 3, 4), "filters=3 filterSize=2 stride=2 modulesX=4"),
    "conv-groups-17": conv((34, 5, 6), "filters=33 groups=2 filterSize=3 padding=1"),
    "conv-depthwise": conv((17, 5, 6), "filters=1 groups=17 filterSize=3 padding=1 stride=2"),
    "convtranspose": transposed((17, 3, 5), "filters=5 filterSize=2 stride=2"),
    "convtranspose-overlapping": transposed((5, 4, 3), "filters=17 filterSize=3 stride=2 padding=1 outputPadding=1x0"),
    "convtranspose-groups": transposed((6, 3, 4), "filters=3 groups=2 filterSize=4x3 stride=2x3 padding=1x0 useBias=0"),
    "convtranspose-same": transposed((16, 1, 7), "filters=8 filterSize=1x5 stride=1x2 padding=same neuron=relu"),
    "convtranspose-dilated": transposed((3, 3, 4), "filters=2 filterSize=2 dilation=3 stride=2 outputPadding=1"),
    "convtranspose-depthwise": transposed((17, 4, 4), "filters=1 groups=17 filterSize=4 stride=2 padding=1"),
    "convtranspose-3x3": transposed((16, 12, 12), "filters=32 filterSize=3 padding=1"),
    "convtranspose-one-pixel": transposed((7, 1, 1), "filters=3 filterSize=4"),
    "local-17-to-33": conv((17, 5, 4), "filters=33 filterSize=4 padding=1 neuron=relu", "local"),
    "local-gaps": conv((5, 4, 7), "filters=17 filterSize=2 stride=3 padding=3", "local"),
    "local-one-module": conv((3, 3, 3), "filters=70 filterSize=3", "local"),
    "batchnorm-large": one("type=batchnorm", image=LARGE),
    "batchnorm-relu": one("type=batchnorm neuron=relu", image=Shape(17, 3, 5)),
    "batchnorm-one-channel": one("type=batchnorm", image=Shape(1, 23, 19)),
    "batchnorm": one("type=batchnorm", "keep=0.7 epsilon=0.01"),
    "batchnorm-frozen": one("type=batchnorm neuron=relu", "frozenStats=true"),
    "batchnorm-keep-all": one("type=batchnorm", "keep=1"),
    "groupnorm": one("type=groupnorm groups=2", "epsilon=0.01", image=SIX),
    "groupnorm-each-channel": one("type=groupnorm groups=17 neuron=relu", image=Shape(17, 3, 5)),
    "groupnorm-large": one("type=groupnorm groups=3", image=LARGE),
    "layernorm": one("type=layernorm"),
    "layernorm-per-pixel": one("type=layernorm perPixel=true", image=Shape(17, 3, 5)),
    "layernorm-vector": Case("[v] type=fc inputs=in outputs=9 initW=0.2 [x] type=layernorm inputs=v"),
    "scale": one("type=scale neuron=relu", image=Shape(17, 3, 5)),
    "scale-no-bias": one("type=scale useBias=false initScale=0.1", image=SIXTEEN),
    "scale-vector": Case("[v] type=fc inputs=in outputs=9 initW=0.2 [x] type=scale inputs=v"),
    "grn": one("type=grn", "epsilon=0.3", image=Shape(17, 3, 5)),
    "grn-one-pixel": one("type=grn", image=Shape(6, 1, 1)),
    "lstm": one("type=lstm steps=5 outputs=4 initW=0.3"),
    "lstm-one-step": one("type=lstm steps=1 outputs=17 initW=0.1 useBias=0"),
    "lstm-stacked": Case(
        "[low] type=lstm inputs=in steps=3 outputs=17 initW=0.2 output=all forgetBias=-0.5"
        " [x] type=lstm inputs=low steps=3 outputs=2 initW=0.5 output=all"
    ),
    "lstm-on-a-signal": one("type=lstm steps=6 outputs=4 initW=0.3 signal=true output=signal", image=Shape(3, 1, 6)),
    "batchnorm-vector": Case("[v] type=fc inputs=in outputs=4 initW=0.2 useBias=0 [x] type=batchnorm inputs=v"),
    **{spec: neuron(spec) for spec in ("ident", "logistic", "relu", "brelu[0.6]", "abs", "square", "drelu[0.7]")},
    **{spec: neuron(spec) for spec in ("tanh[1.7,-0.6]", "linear[2,-0.3]", "gelu", "silu", "lrelu[0.2]")},
    **{spec: on_wide(spec) for spec in ("gelutanh", "hardsigmoid", "hardswish", "elu[0.7]", "softplus", "mish")},
    **{spec: on_positive(spec) for spec in ("sqrt", "log[0.1]")},
    "softrelu": Case("[big] type=neuron inputs=in neuron=linear[4,0] [x] type=neuron inputs=big neuron=softrelu"),
    "softrelu-v2": Case(
        "[big] type=neuron inputs=in neuron=linear[0.05,4] gpu=0 [x] type=neuron inputs=big neuron=softrelu",
        exact_gradient=False,
    ),
    "softrelu-at-the-cut": Case(
        "[big] type=neuron inputs=in neuron=linear[0.05,4] [x] type=neuron inputs=big neuron=softrelu"
    ),
    "elementwise-large": Case(CHAIN, image=LARGE),
    "nrelu": one("type=neuron neuron=nrelu", exact_gradient=False),
    "softmax": one("type=softmax", formula=lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "softmax-per-pixel": one("type=softmax perPixel=true"),
    "softmax-per-pixel-log": Case(
        "[p] type=softmax inputs=in perPixel=true [x] type=neuron inputs=p neuron=log[0]", image=LARGE
    ),
    "softmax-log": Case("[p] type=softmax inputs=in [x] type=neuron inputs=p neuron=log[0]"),
    "dropout": one("type=dropout", "keep=0.7"),
    "dropout2": one("type=dropout2", "keep=0.7"),
    "dropout2-disabled": one("type=dropout2", "keep=0.7 enable=false"),
    "dropout-key": one("type=fc outputs=9 initW=0.2 neuron=logistic", "dropout=0.3"),
    "droppath": one("type=droppath", "keep=0.6"),
    "eltprod": Case(f"{OTHER} [x] type=eltprod inputs=in,other,in"),
    "eltprod-per-channel": Case(
        "[squeeze] type=pool inputs=in pool=avg global=true [excite] type=fc inputs=squeeze outputs=17 initW=2"
        " neuron=logistic [x] type=eltprod inputs=excite,in",
        image=Shape(17, 3, 5),
    ),
    "eltprod-per-pixel": Case("[m] type=conv inputs=in filters=1 filterSize=1 initW=1 [x] type=eltprod inputs=in,m"),
    "eltprod-scalar": Case(
        "[v] type=fc inputs=in outputs=4 initW=1 [s] type=fc inputs=v outputs=1 initW=0.2 [x] type=eltprod inputs=v,s"
    ),
    "eltsum": Case(f"{OTHER} [x] type=eltsum inputs=in,other,in", "[x] coeffs=1,-0.5,0.3"),
    "eltmax": Case(f"{OTHER} [x] type=eltmax inputs=in,other"),
    "eltmax-ties": Case(f"{OTHER} [x] type=eltmax inputs=in,other,in", exact_gradient=False),
    "concat-17-and-3": Case(f"{OTHER} [x] type=concat inputs=other,in,other", image=Shape(17, 3, 2)),
    "concat": Case(f"{OTHER} [c] type=concat inputs=in,other [x] type=pool inputs=c pool=avg sizeX=2 stride=2"),
    "pass": Case("[v] type=fc inputs=in outputs=4 initW=0.2 [x] type=pass inputs=v,in"),
    "sum": one("type=sum stride=5"),
    "pool-max": one("type=pool pool=max sizeX=3 stride=3 start=-1"),
    "pool-maxabs": one("type=pool pool=maxabs sizeX=2 stride=2"),
    "pool-avg": one("type=pool pool=avg sizeX=3 stride=2 start=1"),
    "pool-sum": one("type=pool pool=avg sum=true sizeX=2 stride=3 outputsX=2"),
    "pool-whole": one("type=pool pool=avg sizeX=9 stride=1"),
    "pool-global": one("type=pool pool=avg global=true", image=Shape(17, 3, 5)),
    "pool-max-global": one("type=pool pool=max global=true", image=Shape(5, 2, 3)),
    "pool-max-padded": one("type=pool pool=max sizeX=3 stride=2 padding=1 rounding=floor", image=SIX),
    "pool-avg-padded": one("type=pool pool=avg sizeX=3 stride=2 padding=1 rounding=floor", image=SIX),
    "pool-avg-past-the-padding": one(
        "type=pool pool=avg sizeX=3 stride=2 padding=1 rounding=ceil", image=Shape(3, 4, 6)
    ),
    "pool-avg-padding-uncounted": one("type=pool pool=avg sizeX=2 stride=2 padding=1 rounding=ceil countPadding=false"),
    "pool-max-signal": one("type=pool pool=max sizeX=1x3 stride=1x2", image=Shape(16, 1, 20)),
    "pool-avg-2x3-padded": one("type=pool pool=avg sizeX=2x3 stride=3x2 padding=samex1 rounding=ceil", image=SIX),
    "pool-max-same": one("type=pool pool=max sizeX=3 stride=2 padding=same", image=SIX),
    "pool-avg-same": one("type=pool pool=avg sizeX=4 stride=1 padding=same", image=SIX),
    "pool-max-2x2": one("type=pool pool=max sizeX=2 stride=2 neuron=relu", image=Shape(33, 7, 6)),
    "pool-max-after-relu": Case(
        "[r] type=neuron inputs=in neuron=relu [x] type=pool inputs=r pool=max sizeX=3 stride=2", image=Shape(70, 6, 7)
    ),
    "pool-max-16-places": one("type=pool pool=max sizeX=4 stride=3 start=-1", image=Shape(17, 9, 7)),
    "pool-max-36-places": one("type=pool pool=max sizeX=6 stride=2 start=-2", image=Shape(5, 9, 8)),
    "pool-max-one-channel": one("type=pool pool=max sizeX=2 stride=3 start=1", image=Shape(1, 9, 8)),
    "pool-max-ties": on_ties("type=pool pool=max sizeX=3 stride=2"),
    "pool-max-25-ties": on_ties("type=pool pool=max sizeX=5 stride=1"),
    "pool-maxabs-ties": on_ties("type=pool pool=maxabs sizeX=2 stride=1"),
    "pool-avg-large": one("type=pool pool=avg sizeX=3 stride=2 start=-1", image=LARGE),
    "cmpool": one("type=cmpool pool=max size=3 stride=2 start=-1", image=SEVEN),
    "rnorm": one("type=rnorm size=4", "scale=2 pow=0.75 minDiv=1.5"),
    "cnorm": one("type=cnorm size=3", "scale=2 pow=0.6", exact_gradient=False),
    "cmrnorm": one("type=cmrnorm size=4", "scale=2 pow=0.75 minDiv=2", image=SEVEN),
    "cmrnorm-blocked": one("type=cmrnorm size=3 blocked=1", "scale=2 pow=0.5", image=SEVEN),
    "cmrnorm-large": one("type=cmrnorm size=9", "scale=2 pow=0.75", image=LARGE),
    "cmrnorm-whole-vectors": one("type=cmrnorm size=2", "scale=2 pow=0.5", image=Shape(32, 3, 3)),
    "cmrnorm-wide-window": one("type=cmrnorm size=37", "scale=9 pow=0.6", image=Shape(70, 2, 3)),
    "cmrnorm-one-channel": one("type=cmrnorm size=5", "scale=2 pow=1.3", image=Shape(1, 2, 3)),
    "blur": one("type=blur filterSize=11 stdev=1.5"),
    "nailbed": one("type=nailbed stride=4"),
    "href": one("type=href"),
    "select": one(
        "type=select channelRange=::-2 rowRange=1:4 columnRange=1::2",
        formula=lambda x: x.reshape(-1, 3, 5, 7)[:, ::-2, 1:4, 1::2].reshape(len(x), -1),
    ),
    "shuffle": one("type=shuffle groups=2", image=SIX),
    "pad": one(
        "type=pad top=1 right=2 channelsBefore=1",
        formula=lambda x: np.pad(x.reshape(-1, 3, 5, 7), [(0, 0), (1, 0), (1, 0), (0, 2)]).reshape(len(x), -1),
    ),
    "crop": one("type=crop startX=3 startY=1 sizeX=4"),
    "crop-2x5": one("type=crop startX=1 sizeX=2x5"),
    "resize-down": one("type=resize scale=1.6"),
    "resize-up": one("type=resize scale=0.7"),
    "upsample": one(
        "type=upsample", formula=lambda x: x.reshape(-1, 5, 7).repeat(2, 1).repeat(2, 2).reshape(len(x), -1)
    ),
    "upsample-bilinear": one("type=upsample method=bilinear scale=3x2", image=Shape(17, 3, 5)),
    **{
        f"upsample-{method}-to-fit": Case(
            f"[small] type=pool inputs=in pool=avg sizeX=2 stride=2 [x] type=upsample inputs=small,in method={method}",
            image=Shape(8, 5, 7),
        )
        for method in ("nearest", "bilinear")
    },
    "rscale": Case("[r] type=rscale inputs=data maxScale=1.5 [x] type=concat inputs=r,in", image=Shape(2, 7, 7)),
    "rgb2yuv": one("type=rgb2yuv"),
    "rgb2lab": one("type=rgb2lab center=true neuron=linear[0.001,0]"),
    "own-arithmetic": one(f"type={MINE}:Arithmetic shift=2", formula=own_layers.arithmetic),
    "own-axes": one(f"type={MINE}:Axes", formula=own_layers.axes),
    "own-weights": Case(f"[x] type={MINE}:Learning inputs=in,data"),
    "own-cost": Case(
        f"[t] type=data dataIdx=4 [p] type=softmax inputs=in perPixel=true [x] type={MINE}:Picked inputs=t,p"
    ),
    "cost.logreg": cost("logreg", 1, SOFTMAX, "topk=2"),
    "cost.logreg-on-logistic": cost("logreg", 1, LOGISTIC),
    "cost.crossent": cost("crossent", 3, SOFTMAX),
    "cost.logreg-smoothed": cost("logreg", 1, SOFTMAX, "smoothing=0.2"),
    "cost.logreg-weighted": cost("logreg", 1, SOFTMAX, WEIGHTS),
    "cost.logreg-smoothed-weighted": cost("logreg", 1, SOFTMAX, f"smoothing=0.2 {WEIGHTS}"),
    "cost.logreg-smoothed-weighted-on-logistic": cost("logreg", 1, LOGISTIC, f"smoothing=0.2 {WEIGHTS}"),
    "cost.crossent-smoothed": cost("crossent", 3, SOFTMAX, "smoothing=0.2"),
    "cost.crossent-weighted": cost("crossent", 3, SOFTMAX, WEIGHTS),
    "cost.crossent-smoothed-weighted": cost("crossent", 3, SOFTMAX, f"smoothing=0.2 {WEIGHTS}"),
    "cost.crossent-smoothed-weighted-on-logistic": cost("crossent", 3, LOGISTIC, f"smoothing=0.2 {WEIGHTS}"),
    "cost.bce": cost("bce", 2, LOGISTIC, "posWeight=2.5"),
    "cost.bce-weighted": cost("bce", 2, LOGISTIC, f"posWeight=2.5 {WEIGHTS}"),
    "cost.bce-on-softmax": cost("bce", 2, SOFTMAX),
    "cost.dce": cost("dce", 2, LOGISTIC, "posWeight=0.6"),
    "cost.sum2": Case("[x] type=cost.sum2 inputs=scores", "[x] coeff=-0.2"),
    "cost.sum2-of-two": cost("sum2 mean=true", 3, LOGISTIC),
    "cost.l1": cost("l1", 3, LOGISTIC),
    "cost.l1-of-images": Case("[x] type=cost.l1 inputs=data,in mean=true"),
    "cost.huber": Case("[x] type=cost.huber inputs=in", "[x] delta=0.6"),
    "cost.focal": cost("focal", 1, SOFTMAX),
    "cost.focal-smoothed-weighted": cost("focal", 1, SOFTMAX, f"gamma=0.5 smoothing=0.2 {WEIGHTS}"),
    "cost.focal-on-logistic": cost("focal", 1, LOGISTIC),
    "cost.bce-focal": cost("bce", 2, LOGISTIC, "gamma=1.5 posWeight=2.5"),
    "cost.pixels": pixel_cost("pixels"),
    "cost.pixels-focal-weighted": pixel_cost("pixels", "gamma=1.5 classWeights=0.5,3,2 ignore=1"),
    "cost.pixels-large": pixel_cost("pixels", "ignore=33", LARGE),
    "cost.pixels-two-classes": pixel_cost("pixels", "ignore=2", Shape(2, 5, 7)),
    "cost.dice-two-classes": pixel_cost("dice", "ignore=2", Shape(2, 5, 7)),
    "cost.dice": pixel_cost("dice", "ignore=3"),
    "cost.dice-absent-classes": pixel_cost("dice", "ignore=7 smooth=0.1 classWeights=1,2,3,4,5,6,0", SEVEN),
}
