"""The layers of an EfficientNet or a MobileNet, which timm builds of the same four units."""

from dataclasses import dataclass

from gpumodel.interop.timm.layer_files import (
    ADAMW_RATES,
    DATA,
    Tensors,
    count_modules,
    filter_size,
    filters_of,
    section,
)

Keys = dict[str, object]

_HEAD = """\
[@conv]
rounding=floor
useBias=false
initWFunc=he()
[@batchnorm]
epsilon={epsilon}

"""

_EXCITATION = """\
# Squeeze and excite: the means of all channels decide how much of each passes.
[excitation]
type=block
[excitation.pool]
type=pool
pool=avg
global=true
[excitation.conv_reduce]
type=conv
filters=%(squeezed)s
filterSize=1
useBias=true
neuron={activation}
[excitation.conv_expand]
type=conv
filters=%(width)s
filterSize=1
useBias=true
neuron={gate}
[excitation.product]
type=eltprod
inputs=input,conv_expand

"""

_WINDOW: Keys = {"filterSize": "%(size)s", "padding": "%(padding)s", "stride": "%(stride)s"}
_ACTIVATED: Keys = {"type": "batchnorm", "neuron": "%(activation)s"}
_DEPTHWISE: Keys = {"type": "conv", "depthwise": True, **_WINDOW}
_PROJECTION: Keys = {"type": "conv", "filters": "%(filters)s", "filterSize": 1}
_EXCITED: Keys = {
    "if": "%(excite)s",
    "type": "excitation",
    "width": "%(width)s",
    "squeezed": "%(squeezed)s",
    "activation": "%(activation)s",
}


@dataclass(frozen=True)
class _Block:
    name: str
    comment: str
    window: str  # the layer that strides
    output: str  # the last convolution
    layers: dict[str, Keys]


# A unit is the first of these whose two named convolutions it has.
_BLOCKS = (
    _Block(
        "inverted",
        "An inverted residual: widen, filter each channel alone, and narrow again.",
        "conv_dw",
        "conv_pwl",
        {
            "conv_pw": {"type": "conv", "filters": "%(width)s", "filterSize": 1},
            "bn1": _ACTIVATED,
            "conv_dw": _DEPTHWISE,
            "bn2": _ACTIVATED,
            "se": _EXCITED,
            "conv_pwl": _PROJECTION,
            "bn3": {"type": "batchnorm"},
        },
    ),
    _Block(
        "separable",
        "A separable convolution: filter each channel alone, then mix them.",
        "conv_dw",
        "conv_pw",
        {
            "conv_dw": _DEPTHWISE,
            "bn1": _ACTIVATED,
            "se": _EXCITED,
            "conv_pw": _PROJECTION,
            "bn2": {"type": "batchnorm"},
        },
    ),
    _Block(
        "fused",
        "An inverted residual that widens and filters in one convolution.",
        "conv_exp",
        "conv_pwl",
        {
            "conv_exp": {"type": "conv", "filters": "%(width)s", **_WINDOW},
            "bn1": _ACTIVATED,
            "conv_pwl": _PROJECTION,
            "bn2": {"type": "batchnorm"},
        },
    ),
    _Block(
        "plain",
        "One convolution.",
        "conv",
        "conv",
        {"conv": {"type": "conv", "filters": "%(filters)s", **_WINDOW}, "bn1": _ACTIVATED},
    ),
)


@dataclass(frozen=True)
class EfficientNet:
    paper: str
    strides: tuple[int, ...]  # of each stage's first unit
    activation: str
    relu_stages: int = 0  # this many at the start use ReLU instead
    stages_without_sums: tuple[int, ...] = ()  # elsewhere a unit adds its input if the shapes allow it
    gate: str = "logistic"
    squeeze_activation: str = "%(activation)s"
    pools_before_head: bool = False
    epsilon: float = 1e-5
    pads_as_tensorflow: bool = False

    classifier = "classifier"
    early_layers = "conv_stem,bn1,blocks.0.*,blocks.1.*,blocks.2.*"
    rates = ADAMW_RATES

    def body(self, tensors: Tensors) -> str:
        stages = self._stages(tensors)
        units = [unit for stage in stages for unit in stage]
        exciting = {unit["type"] for unit in units if unit["excite"]}
        text = _HEAD.format(epsilon=self.epsilon)
        if exciting:
            text += _EXCITATION.format(activation=self.squeeze_activation, gate=self.gate)
        used = {unit["type"] for unit in units}
        text += "".join(self._block(block, block.name in exciting) for block in _BLOCKS if block.name in used)
        stem = {"type": "conv", "inputs": "images", "filters": filters_of(tensors, "conv_stem"), "filterSize": 3}
        text += f"{DATA}\n" + section("conv_stem", stem | {"padding": self._padding(3), "stride": 2})
        text += section("bn1", {"type": "batchnorm", "neuron": self.activation}) + "\n"
        text += "".join(_stage(f"blocks.{number}", stage, self._defaults) for number, stage in enumerate(stages))
        return f"{text}\n{self._head(tensors)}"

    @property
    def _defaults(self) -> Keys:
        window = {"size": 3, "padding": self._padding(3), "stride": 1}
        return {**window, "activation": self.activation, "add": True, "excite": False, "squeezed": 0}

    def _padding(self, size: int) -> int | str:
        return "same" if self.pads_as_tensorflow else size // 2

    def _block(self, block: _Block, excites: bool) -> str:
        layers = {name: keys for name, keys in block.layers.items() if excites or keys is not _EXCITED}
        layers["sum"] = {"if": "%(add)s", "type": "eltsum", "inputs": f"{[*layers][-1]},input"}
        members = "".join(section(f"{block.name}.{name}", keys) for name, keys in layers.items())
        defaults = {key: value for key, value in self._defaults.items() if f"%({key})s" in members}
        return f"# {block.comment}\n{section(block.name, {'type': 'block'} | defaults)}{members}\n"

    def _stages(self, tensors: Tensors) -> list[list[Keys]]:
        """The arguments of every unit."""
        stages, channels = [], filters_of(tensors, "conv_stem")
        for stage, first_stride in enumerate(self.strides):
            units = []
            for number in range(max(1, count_modules(tensors, f"blocks.{stage}"))):
                module, stride = f"blocks.{stage}.{number}", 1 if number else first_stride
                block = _block_of(tensors, module)
                size, filters = filter_size(tensors, f"{module}.{block.window}"), _width(tensors, module, block.output)
                unit: Keys = {"type": block.name, "filters": filters}
                excites = "se" in block.layers and f"{module}.se.conv_reduce.weight" in tensors
                if excites or block.output == "conv_pwl":
                    unit["width"] = _width(tensors, module, block.window)
                unit |= {"size": size, "padding": self._padding(size), "stride": stride}
                unit["activation"] = "relu" if stage < self.relu_stages else self.activation
                unit["add"] = stride == 1 and filters == channels and stage not in self.stages_without_sums
                unit |= {"excite": excites, "squeezed": _width(tensors, module, "se.conv_reduce") if excites else 0}
                units.append(unit)
                channels = filters
            stages.append(units)
        return stages

    def _head(self, tensors: Tensors) -> str:
        pool = section("global_pool", {"type": "pool", "pool": "avg", "global": True})
        conv: Keys = {"type": "conv", "filters": filters_of(tensors, "conv_head"), "filterSize": 1}
        if self.pools_before_head:
            return pool + section(
                "conv_head", conv | {"useBias": "conv_head.bias" in tensors, "neuron": self.activation}
            )
        return section("conv_head", conv) + section("bn2", {"type": "batchnorm", "neuron": self.activation}) + pool


def _width(tensors: Tensors, module: str, layer: str) -> int:
    return filters_of(tensors, f"{module}.{layer}")


def _block_of(tensors: Tensors, module: str) -> _Block:
    for block in _BLOCKS:
        if all(f"{module}.{layer}.weight" in tensors for layer in (block.window, block.output)):
            return block
    raise ValueError(f"the convolutions of {module} are missing")


def _stage(name: str, units: list[Keys], defaults: Keys) -> str:
    """One use with `repeat` if only the first unit differs, else a use for each."""
    first, last = units[0], units[-1]

    def given(unit: Keys) -> Keys:
        return {key: value for key, value in unit.items() if defaults.get(key) != value}

    if len(units) == 1 or first["type"] != last["type"] or any(unit != last for unit in units[1:]):
        return "".join(section(f"{name}.{number}", given(unit)) for number, unit in enumerate(units))
    own = {f"first.{key}": value for key, value in first.items() if last.get(key) != value}
    return section(name, {"type": last["type"], "repeat": len(units)} | given(last) | own)
