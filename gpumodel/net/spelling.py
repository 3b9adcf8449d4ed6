"""Recognises misspelt keys, and the words of cuda-convnet's forks and of other trainers, to name the form used here."""

import re
from collections.abc import Iterable

SHORTEST_MISSPELT_WORD = 7  # of another trainer's words, shorter ones count only as they stand
SHORTEST_WITH_TWO_SLIPS = 9

# Our keys, each with what PyTorch, Keras, Caffe, darknet and others call it, in lower case and without separators.
OTHER_WORDS = {
    "epsW": "lr lrate learningrate learnrate baselr initiallr initlr lrmult lrw weightlr lrweights eta stepsize "
    "maxlr lrdecay decayrate lrschedule lrscheduler lrpolicy scheduler",
    "epsB": "lrb lrbias biaslr biaslearningrate learningrateb",
    "momW": "momentum mom mu beta1 betas momentumw weightmomentum",
    "momB": "momentumb biasmomentum",
    "wc": "weightdecay weightdecayrate wd wdecay decay decaymult weightcost l2 l2reg l2penalty l2decay lambda reg "
    "regularization regularizer kernelregularizer",
    "optimizer": "optim opt solver solvertype nesterov updaterule",
    "beta2": "betas momentum2",
    "adamEps": "epsilon adamepsilon",
    "clipNorm": "clip gradclip clipgrad clipgradnorm clipgradients gradientclip maxgradnorm clipvalue globalclipnorm "
    "gradclipnorm",
    "wball": "maxnorm",
    "average": "ema emadecay emamomentum useema",
    "frozen": "freeze trainable requiresgrad",
    "updatePeriod": "itersize accumulate accumsteps gradientaccumulationsteps accumulategradbatches",
    "keep": "keepprob keeprate p prob probability momentum movingaveragefraction",
    "epsilon": "eps",
    "smoothing": "labelsmoothing labelsmooth",
    "coeff": "lossweight coefficient weight",
    "classWeights": "weight weights",
    "inputs": "bottom from",
    "neuron": "activation act actfn activationfn activationfunction nonlinearity nonlin",
    "outputs": "units numunits numoutput numoutputs outfeatures hiddensize neurons numclasses",
    "filters": "numfilters nfilters numoutput outchannels outputchannels",
    "channels": "inchannels inputchannels numchannels",
    "filterSize": "kernel kernelsize ksize size sizex filterheight filterwidth kernelh kernelw kernelshape",
    "sizeX": "kernel kernelsize ksize poolsize windowsize filtersize kernelshape",
    "size": "localsize poolsize kernelsize",
    "stride": "subsample step strideh stridew",
    "padding": "pad bordermode pads padh padw paddingx paddingy",
    "dilation": "dilationrate dilate",
    "groups": "numgroups",
    "rounding": "ceilmode roundmode",
    "countPadding": "countincludepad",
    "global": "globalpooling globalpool",
    "pool": "pooltype pooling",
    "useBias": "bias biasterm nobias hasbias",
    "initW": "init std initstd weightinit initweights weightfiller kernelinitializer",
    "initB": "biasinit initbias biasfiller biasinitializer",
    "scale": "alpha scalefactor",
    "method": "mode interpolation",
    "ignore": "ignoreindex ignorelabel ignoreclass",
    "delta": "beta",
    "mean": "reduction",
    "perPixel": "dim axis",
    "pow": "beta power",
    "minDiv": "k",
}
_OTHER_WORDS = {key.lower(): words.split() for key, words in OTHER_WORDS.items()}

DROPOUT_CURE = "add a layer of type=dropout2, with keep=<the share to keep> in the parameter file"
DROPPING_FC = f"use type=fc, and {DROPOUT_CURE}"

OTHER_TYPES = {
    "fcdrop": DROPPING_FC,
    "fcdropo": DROPPING_FC,
    "fcdropc": f"DropConnect has no equal here; {DROPPING_FC}",
    "fcdropcf": f"DropConnect has no equal here; {DROPPING_FC}",
    "maxout": "use type=cmpool with pool=max, and size and stride both the number of pieces",
    "cmrpool": "use type=cmpool",
    "eltmul": "use type=eltprod",
    "slice": "cut a data layer with start and end, or an image with type=select",
    "cost.eltl2diff": "use type=cost.sum2",
    "cost.eltlogreg": "use neuron=logistic, then type=cost.bce",
    "cost.binxent": "use neuron=logistic, then type=cost.bce",
}
OTHER_NEURONS = {"dropout": DROPOUT_CURE}

# What to write, and the layers of PyTorch, Keras, Caffe, darknet and ONNX that it stands for, as `_bare` gives them.
TYPE_WORDS = {
    "type=convtranspose": "deconv deconvolution deconvolutional convtranspose transposedconv transposeconv "
    "transposedconvolution convolutiontranspose convt tconv upconv",
    "type=conv; for a signal, with a filterSize such as 1x15": "conv convolution convolutional",
    "type=conv with depthwise=true": "depthwise depthwiseconv dwconv",
    "type=conv with depthwise=true, and then another with filterSize=1": "separableconv sepconv",
    "type=local": "locallyconnected",
    "type=fc": "linear dense innerproduct ip fullyconnected connected gemm affine",
    "type=pool with pool=max": "maxpool maxpooling",
    "type=pool with pool=avg": "avgpool avgpooling averagepool averagepooling meanpool",
    "type=pool with pool=avg and global=true": "gap globalavgpool globalaveragepool globalaveragepooling "
    "adaptiveavgpool",
    "type=pool with pool=max and global=true": "globalmaxpool globalmaxpooling adaptivemaxpool",
    "type=pool": "pooling",
    "type=upsample": "upsampling unpool maxunpool interp interpolate upscale upsamplingnearest upsamplingbilinear",
    "type=batchnorm": "bn batchnorm batchnormalization batchnormalisation syncbatchnorm",
    "type=layernorm": "ln layernorm layernormalization",
    "type=groupnorm": "gn groupnorm groupnormalization",
    "type=groupnorm with a group for each channel": "instancenorm instancenormalization",
    "type=cmrnorm": "lrn localresponsenorm localresponsenormalization",
    "type=eltsum": "add eltwise residual shortcut subtract",
    "type=eltprod": "mul multiply",
    "type=concat": "cat concatenate route",
    "type=pad": "zeropad zeropadding constantpad",
    "type=crop": "cropping centercrop",
    "type=data": "input",
    "type=dropout": "dropout spatialdropout",
    "type=droppath": "stochasticdepth",
    "type=lstm": "rnn gru simplernn recurrent",
    "type=neuron": "activation",
    "type=softmax; the costs take its logarithm themselves": "logsoftmax",
    "no layer: fc reads an input of any shape, and channels= reads a vector as an image": "flatten reshape view",
    "type=cost.sum2": "mse l2 meansquarederror euclidean squarederror",
    "type=cost.l1": "l1 mae meanabsoluteerror",
    "type=cost.huber": "huber smoothl1",
    "type=softmax and then cost.logreg; for a class at each pixel, cost.pixels": "crossentropy ce nll xent "
    "softmaxwith softmaxcrossentropy sparsecategoricalcrossentropy",
    "type=softmax and then cost.crossent": "categoricalcrossentropy kldiv kldivergence",
    "neuron=logistic and then type=cost.bce": "bce bcewithlogits binarycrossentropy sigmoidcrossentropy",
    "type=cost.dice": "dice softdice",
    "type=cost.focal": "focal categoricalfocalcrossentropy",
}
NEURON_WORDS = {
    "sigmoid": "logistic",
    "leakyrelu": "lrelu[0.01]",
    "leaky": "lrelu[0.1]",
    "relu6": "brelu[6]",
    "swish": "silu",
    "hswish": "hardswish",
    "identity": "ident",
    "tanh": "tanh[1,1]",
    "elu": "elu[1]",
}


def intended_type(word: str) -> str | None:
    """What to write for another trainer's name of a layer, such as nn.ConvTranspose2d."""
    bare = _bare(word)
    return next((ours for ours, words in TYPE_WORDS.items() if bare in words.split()), None)


def _bare(word: str) -> str:
    return re.sub(r"[12]d|(?<=.)(layer|loss)$", "", plain(word[:80].rpartition(".")[2]))


def intended_keys(word: str, keys: Iterable[str]) -> list[str]:
    """Those of `keys` that the word is another spelling of, another trainer's word for, or a near miss of."""
    word, by_plain = plain(word[:80]), {plain(key): key for key in keys}
    if word in by_plain:
        return [by_plain[word]]
    others = [(other, key) for spelling, key in by_plain.items() for other in _OTHER_WORDS.get(spelling, ())]
    found = (
        [key for other, key in others if other == word]
        or [key for spelling, key in by_plain.items() if _is_near(word, spelling)]
        or [key for other, key in others if len(other) >= SHORTEST_MISSPELT_WORD and _is_near(word, other)]
    )
    return list(dict.fromkeys(found))


def plain(word: str) -> str:
    """The word in lower case, and without separators."""
    return re.sub(r"[\W_]", "", word.lower())


def _is_near(word: str, known: str) -> bool:
    return _is_within(word, known, slips=2 if len(known) >= SHORTEST_WITH_TWO_SLIPS else 1)


def _is_within(a: str, b: str, slips: int) -> bool:
    """A slip adds, drops or changes a letter, or swaps two neighbours."""
    if abs(len(a) - len(b)) > slips:
        return False
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    if not (a and b and slips):
        return max(len(a), len(b)) <= slips
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])] + [(a[2:], b[2:])] * (a[:2] == b[1::-1])
    return any(_is_within(*rest, slips - 1) for rest in rests)


def spells_dropout(key: str) -> bool:
    """Forks write dropoutProb, dropRate, drop_prob and more. To ignore any of them would train another net."""
    return "drop" in key.lower()
