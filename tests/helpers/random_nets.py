"""Random nets with branches, made of every layer type."""

import random

import numpy as np

from gpumodel.net import DataSpec, Shape
from gpumodel.net.layer import LAYER_TYPES
from tests.helpers.cases import CASES
from tests.helpers.net_files import net_from

IMAGE, CLASSES = Shape(3, 7, 7), 4
MASK_PIXELS = 4 * IMAGE.pixels
DATA = DataSpec({0: IMAGE.size, 1: 1, 2: CLASSES, 3: MASK_PIXELS}, {0: IMAGE})
RATES = "[DEFAULT] epsW=0.01 epsB=0.02 momW=0.9 momB=0.8 wc=0.01 coeff=1"
INLINE = ["", "", "relu", "relu", "relu", "logistic", "tanh[1,1]", "abs", "brelu[1]", "softrelu", "drelu[1]", "nrelu"]
INLINE += ["gelu", "silu", "lrelu[0.1]"]
COSTS = {"logreg": "softmax", "crossent": "softmax", "bce": "neuron neuron=logistic", "dce": "neuron neuron=logistic"}

# The type and keys of each row of the table that has a formula and keeps the shape of its one input.
FROM_THE_TABLE = [
    case.layers.partition("type=")[2]
    for case in CASES.values()
    if case.formula
    and case.layers.startswith("[x] inputs=in ")
    and case.net().layers["x"].shape == case.image
    and case.types <= set(LAYER_TYPES)
]


class Sketch:
    """Every image in it is square; `shapes` has its channels and side."""

    def __init__(self, seed, rows):
        self.rows = rows
        self.random = random.Random(seed)
        self.sections = [f"[{name}] type=data dataIdx={i}" for i, name in enumerate(("data", "labels", "tags"))]
        self.parameters = [RATES]
        self.shapes = {"data": (IMAGE.channels, IMAGE.width)}
        self.unread = {"data": None}

    def pick(self, *values):
        return self.random.choice(values)

    def add(self, keys, inputs, shape):
        name, neuron = f"n{len(self.shapes)}", self.pick(*INLINE)
        if keys == "rgb2lab":  # its values are in the hundreds
            neuron = "linear[0.002,0]"
        self.sections.append(f"[{name}] inputs={','.join(inputs)} type={keys}" + (neuron and f" neuron={neuron}"))
        if keys.startswith(("fc", "conv", "local")):
            self.parameters.append(f"[{name}] " + self.pick("", "", "", "epsW=0 epsB=0", "updatePeriod=2", "wball=1"))
        self.shapes[name] = shape
        self.unread = {other: None for other in (*self.unread, name) if other not in inputs}

    def grow(self):
        x = self.pick(*self.shapes, *self.unread, *self.unread)
        self.pick(self.weighted, self.weighted, self.join, self.single, self.single, self.single)(x, *self.shapes[x])

    def weighted(self, x, channels, side):
        size, filters = self.pick(1, 3), self.pick(2, 3, 9)
        keys = f"channels={channels} filters={filters} filterSize={size} padding={size // 2} initW=0.25"
        dense = self.pick("fc outputs=8 initW=0.1", f"sfc parts={channels} outputs=8 initW=0.1")
        options = [(f"conv {keys}", (filters, side)), (f"local {keys}", (filters, side))]
        options += [(dense, (2 * channels if dense.startswith("sfc") else 2, 2))]
        depthwise = f"conv channels={channels} depthwise=true filterSize=3 dilation=2 padding=2 initW=0.25"
        options += [self.pick((depthwise, (channels, side)), (f"lstm steps={side} outputs=8 initW=0.1", (2, 2)))]
        keys, shape = self.pick(*options)
        self.add(keys, [x], shape)

    def join(self, x, channels, side):
        twin = self.pick(*(name for name, shape in self.shapes.items() if shape == (channels, side)))
        other = self.pick(*(name for name, shape in self.shapes.items() if shape[1] == side))
        wider = channels + self.shapes[other][0], side
        if self.pick(True, False):
            self.add(self.pick("concat", "pass"), [x, other], wider)
        else:
            self.add(self.pick("eltsum", "eltsum coeffs=0.5,-1", "eltmax", "eltprod"), [x, twin], (channels, side))

    def single(self, x, channels, side):
        same, half = (channels, side), (channels, (side + 1) // 2)
        norm = "size=3 scale=0.5 pow=0.75"
        options = [(kind, same) for kind in ("dropout", "dropout2", "droppath", *self.rows)]
        options.append((f"sum stride={channels}", (1, side)))
        images = [(f"{kind} {norm}", same) for kind in ("rnorm", "cnorm", "cmrnorm")]
        images += [(keys, same) for keys in ("batchnorm epsilon=0.1", "scale", "href", "blur filterSize=3 stdev=1")]
        norms = f"groupnorm groups={channels}", "layernorm perPixel=true", "batchnorm", "grn"
        images += [(f"{keys} epsilon=0.1", same) for keys in norms]
        images += [
            (f"pool pool={kind} sizeX=3 stride=2 outputsX={half[1]}", half) for kind in ("max", "max", "maxabs", "avg")
        ]
        images += [("nailbed stride=2", half), (f"crop startX=0 sizeX={half[1]}", half), ("resize scale=1", same)]
        images += [("cmpool pool=max size=2 stride=2", ((channels + 1) // 2, side))] * (channels > 1)
        if x == "data":  # which has no learning layer below it
            images += [(f"rscale maxScale=1.5 tgtSize={side - 1}", (channels, side - 1))] * 8
            options += [("rgb2yuv", same), ("rgb2lab", same)] * 2
        options += [(f"{keys} channels={channels}", shape) for keys, shape in images]
        keys, shape = self.pick(*options)
        self.add(keys, [x], shape)

    def decode(self):
        """A branch that ends in an image of twice the input's side, with a cost of its own."""
        x, kind = self.pick(*self.shapes), self.pick("pixels", "dice", "l1", "huber")
        self.sections += [
            f"[thin] type=conv inputs={x} channels={self.shapes[x][0]} filters=2 filterSize=1 initW=0.1",
            f"[up] type=upsample inputs=thin,data method={self.pick('nearest', 'bilinear')}",
            f"[wide] type=convtranspose inputs=up filters={CLASSES} filterSize=2 stride=2 initW=0.25",
        ]
        if kind in ("pixels", "dice"):
            self.sections.append("[mask] type=data dataIdx=3 [shares] type=softmax inputs=wide perPixel=true")
        inputs = "mask,shares" if kind in ("pixels", "dice") else "wide mean=true"
        self.sections.append(f"[decoded] type=cost.{kind} inputs={inputs}")

    def finish(self):
        kind = self.pick(*COSTS)
        unused, targets = ("tags", "labels") if kind == "logreg" else ("labels", "tags")
        self.sections += [
            f"[scores] type=fc inputs={','.join(self.unread)} outputs={CLASSES} initW=0.02",
            f"[p] inputs=scores type={COSTS[kind]}",
            f"[cost] type=cost.{kind} inputs={targets},p {self.pick('', 'gpu=0')}",
            f"[idle] type=cost.sum2 inputs={unused}",
            f"[penalty] type=cost.sum2 inputs={self.pick(*self.shapes)}",
        ]
        self.parameters.append(f"[penalty] coeff={self.pick(0, 0.001)}")
        if kind == "logreg" and self.pick(True, False):
            self.sections.append("[focal] type=cost.focal inputs=labels,p")
        if self.pick(True, False):
            self.decode()
        return net_from(" ".join(self.sections), " ".join(self.parameters), DATA)


def random_net(seed, cases, types=LAYER_TYPES):
    """A net, and a batch for it. Of the table's rows, it takes only those of these types."""
    sketch = Sketch(seed, [keys for keys in FROM_THE_TABLE if keys.split()[0] in types])
    for _ in range(sketch.random.randint(4, 14)):
        sketch.grow()
    generator = np.random.default_rng(seed)
    images, labels = generator.standard_normal((IMAGE.size, cases)), generator.integers(CLASSES, size=(1, cases))
    tags = generator.random((CLASSES, cases)) < 0.4
    net, masks = sketch.finish(), generator.integers(CLASSES, size=(MASK_PIXELS, cases))
    return net, [matrix.astype(np.float32) for matrix in (images, labels, tags, masks)]
