"""A net at a glance. The figures come from its plans, for which no device is needed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpumodel.engine import TEST, TRAIN
from gpumodel.experiments.pruning import Arrays, current_masks, tally
from gpumodel.net import Layer, Net
from gpumodel.net.layers.costs import Cost
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.masks import masked_slots
from gpumodel.plan import Plan, Planner, Target
from gpumodel.plan.graph import TYPE_BYTES
from gpumodel.plan.methods import flops_per_case
from gpumodel.text import table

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
        """`layers` is asked only for masks, and may be empty."""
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
        return LayerCounts(*map(sum, zip(*(vars(figures).values() for figures in self.layers.values()), strict=True)))

    def memory(self, plan: Plan) -> int:
        spaces = plan.spaces
        return self.state_bytes + len(spaces.constants) + spaces.work_bytes + self.target.threads * spaces.tile_bytes

    def __str__(self) -> str:
        return "\n".join([self._table(), "", *self._totals(), *self._costs()])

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


def _sharing(layer: Trainable) -> str:
    lenders = dict.fromkeys(f"'{owner.name}'" for i, (owner, _) in enumerate(layer.owners) if not layer.owns(i))
    return f"Layer '{layer.name}' shares weights that are counted under {', '.join(lenders)}" if lenders else ""


def _shape(layer: Layer) -> str:
    shape = layer.shape
    if isinstance(layer, Cost):
        return ""
    return f"{shape.channels}x{shape.height}x{shape.width}" if shape.pixels > 1 else str(shape.size)


def _cells(figures: LayerCounts) -> list[str]:
    counts = [f"{count:,}" if count else "" for count in (figures.parameters, figures.pruned, figures.flops)]
    return counts + [_size(size) if size else "" for size in (figures.state_bytes, figures.output_bytes)]


def _size(size: int) -> str:
    for unit, power in ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if size >> power:
            return f"{size / (1 << power):.1f} {unit}"
    return f"{size} B"
