"""A net at a glance. The numbers come from its plans, for which no device is needed."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

from gpumodel.driver.options import choose_seed
from gpumodel.driver.startup import load_for
from gpumodel.engine import TEST, TRAIN
from gpumodel.engine.engine import ACTIVATION_TYPES
from gpumodel.errors import UserError, warn
from gpumodel.experiments.pruning import Arrays, current_masks, tally
from gpumodel.inference import TrainedNet
from gpumodel.inference.hardware import DeviceOptions
from gpumodel.model import ConvNet
from gpumodel.model.options import Settings
from gpumodel.model.origin import NetBuilder, data_spec
from gpumodel.model.provider_params import provider_params
from gpumodel.net import DataSpec, Layer, Net, Shape, State
from gpumodel.net.layers.costs import Cost
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.masks import masked_slots
from gpumodel.net.programs import shape_text
from gpumodel.observers.events import Notice
from gpumodel.options import OptionsParser
from gpumodel.plan import Plan, Planner, Target
from gpumodel.plan.graph import TYPE_BYTES
from gpumodel.plan.methods import flops_per_case
from gpumodel.text import table
from providers import DataProvider
from providers.cores import usable_cores
from providers.preprocessing import Preprocessing

HEADINGS = ("layer", "type", "inputs", "output", "parameters", "pruned", "FLOPs", "state", "outputs")


@dataclass(frozen=True)
class LayerCounts:
    parameters: int  # a shared matrix counts for its owner
    pruned: int
    flops: int  # of one case's forward pass
    state_bytes: int
    output_bytes: int  # of a minibatch


class Summary:
    def __init__(self, net: Net, layers: Arrays, target: Target, minibatch: int) -> None:
        """Plans the net for `target`. Of `layers` only the masks are read, so it may be empty."""
        self.net, self.target, self.minibatch = net, target, minibatch
        masks = current_masks(layers, masked_slots(layers))
        planner = Planner(net, target, minibatch, masks)
        self.training, self.testing = planner.plan(TRAIN), planner.plan(TEST)
        self.state_bytes = planner.state.bytes

        parameters, pruned, flops, state = (Counter[str]() for _ in range(4))
        for op in self.testing.ops:
            flops[op.layer] += flops_per_case(op)
        for slot, array in planner.state.arrays.items():
            parameters[slot.layer] += array.layout.size if array.uses else 0
            state[slot.layer] += sum(x.bytes() for x in (*array.stored().values(), array.copy, array.mask) if x)
        for slot, mask in masks.items():
            pruned[slot.layer] += mask.size - tally(mask).kept
        unit = self.training.max_cases * TYPE_BYTES[target.precision]
        self.layers = {
            name: LayerCounts(parameters[name], pruned[name], flops[name], state[name], unit * layer.outputs)
            for name, layer in net.layers.items()
        }

    @property
    def total(self) -> LayerCounts:
        return LayerCounts(*map(sum, zip(*(vars(counts).values() for counts in self.layers.values()), strict=True)))

    def memory(self, plan: Plan) -> int:
        spaces = plan.spaces
        return self.state_bytes + len(spaces.constants) + spaces.work_bytes + self.target.threads * spaces.tile_bytes

    def __str__(self) -> str:
        return "\n".join([self._table(), "", *self._totals(), *self._costs()])

    __repr__ = __str__  # which is what a notebook shows

    def _table(self) -> str:
        rows = [list(HEADINGS)]
        for name, layer in self.net.layers.items():
            rows.append([name, layer.type, ",".join(layer.inputs), _shape(layer), *_cells(self.layers[name])])
        rows.append(["total", "", "", "", *_cells(self.total)])
        if not self.total.pruned:
            for row in rows:
                del row[HEADINGS.index("pruned")]
        return table(rows, text_columns=HEADINGS.index("parameters"))

    def _totals(self) -> Iterator[str]:
        total, target = self.total, self.target
        pruned = (
            f", of which {total.pruned:,} ({total.pruned / total.parameters:.1%}) are pruned" if total.pruned else ""
        )
        yield f"Parameters: {total.parameters:,}{pruned}"
        yield from filter(None, map(_sharing, self.net.trainable.values()))
        training = sum(map(flops_per_case, self.training.ops))
        yield f"FLOPs for each case: {total.flops:,} forward, {training:,} in training"
        setting = f"--mini {self.minibatch}, {target.precision.replace('f32', 'fp32')}, {target.device}"
        to_train, to_test = (_size(self.memory(plan)) for plan in (self.training, self.testing))
        yield f"Memory ({setting}): {to_train} to train, {to_test} to test"

    def _costs(self) -> Iterator[str]:
        parents = {child: name for name, cost in self.net.costs.items() for child in cost.children or ()}
        for name, cost in self.net.costs.items():
            notes = [f"{cost.type} of {', '.join(cost.inputs)}", f"coeff {cost.coeff:g}"]
            notes += [] if cost.coeff else ["only reported"]
            notes += [f"reported as part of '{parents[name]}'"] if name in parents else []
            yield f"Cost '{name}': {'; '.join(notes)}"


def summarise(words: Sequence[str], shapes: Sequence[Shape]) -> Summary:
    """Summarises the checkpoint or the cfg files that the training options name. `shapes` stand in for the data."""
    op = ConvNet.get_options_parser()
    for name in "data_path", "train_batch_range", "test_batch_range":
        op.options[name].optional = True
    op.parse(argv=words)
    op, checkpoint = load_for(op)
    settings = Settings(op)
    if not checkpoint:
        (net, layers), precision = _read_net(op, shapes), "fp32"
    elif shapes:
        raise UserError("A checkpoint has its own input shape. Leave out --input-shape.")
    else:
        trained = TrainedNet(checkpoint)
        net, layers, precision = trained.net, trained.layers, trained.precision
    options = DeviceOptions(settings.device, precision=settings.precision, threads=settings.threads)
    return Summary(net, layers, planning_target(options, precision), settings.minibatch_size)


def _read_net(op: OptionsParser, shapes: Sequence[Shape]) -> tuple[Net, State]:
    def pass_on(notice: Notice) -> None:
        if notice.warning:
            warn(notice.text)

    settings, seed = Settings(op), choose_seed(op)
    if shapes:
        return NetBuilder(settings, _stated_data(shapes), seed, pass_on).new(Preprocessing())
    provider = _test_provider(op, seed)
    served = Preprocessing.from_description(provider.describe_preprocessing())
    return NetBuilder(settings, data_spec(provider), seed, pass_on).new(served)


def _stated_data(shapes: Sequence[Shape]) -> DataSpec:
    """The sizes that --input-shape gives. A matrix that it leaves out has one value, as class numbers do."""
    stated = dict(enumerate(shapes))
    images = {matrix: shape for matrix, shape in stated.items() if shape.pixels > 1}
    return DataSpec(lambda matrix: stated.get(matrix, Shape(1)).size, images)


def _test_provider(op: OptionsParser, seed: int) -> DataProvider:
    """Makes a provider that is asked only for sizes, of the test range or else of the folder's first batch."""
    folder, kind = op.get_value("data_path") or "", op.get_value("dp_type")
    if not (folder or kind):
        raise UserError("The sizes depend on the input. Give --data-path DIR, or --input-shape such as 3x32x32.")
    batches = op.get_value("test_batch_range") or (folder and DataProvider.get_batch_nums(folder)[:1]) or [1]
    # A provider written for cuda-convnet2 may read the options through the model.
    model = SimpleNamespace(op=op, options=op.options, **{name: option.value for name, option in op.options.items()})
    params = {"seed": seed, **provider_params(Settings(op)), "convnet": model, **(op.get_value("dp_param") or {})}
    folder = os.path.expanduser(folder)  # noqa: PTH111 (a final slash must stay)
    return DataProvider.get_instance(folder, batches, 1, batches[0], type=kind, dp_params=params, test=True)


def planning_target(options: DeviceOptions, usual_precision: str) -> Target:
    """Describes the device that the options ask for, without opening it."""
    name = usual_precision if options.precision == "auto" else options.precision
    return Target(
        device="cuda" if options.device == "cuda" else "cpu",
        precision=ACTIVATION_TYPES[name],
        threads=options.threads or usable_cores(),
        library=True,
        bf16=name == "bf16",
    )


def _sharing(layer: Trainable) -> str:
    lenders = dict.fromkeys(f"'{owner.name}'" for i, (owner, _) in enumerate(layer.owners) if not layer.owns(i))
    return f"Layer '{layer.name}' shares weights that are counted under {', '.join(lenders)}" if lenders else ""


def _shape(layer: Layer) -> str:
    return "" if isinstance(layer, Cost) else shape_text(layer.shape)


def _cells(counts: LayerCounts) -> list[str]:
    cells = [f"{count:,}" if count else "" for count in (counts.parameters, counts.pruned, counts.flops)]
    return cells + [_size(size) if size else "" for size in (counts.state_bytes, counts.output_bytes)]


def _size(size: int) -> str:
    for unit, power in ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if size >> power:
            return f"{size / (1 << power):.1f} {unit}"
    return f"{size} B"
