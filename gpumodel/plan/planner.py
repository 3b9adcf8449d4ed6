"""From a net to the flat list of ops that a native library runs at each step."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from gpumodel.net.builder import Builder, Slot, Value
from gpumodel.plan.backward import Backward
from gpumodel.plan.exchanges import own_ops
from gpumodel.plan.forward import Recorder
from gpumodel.plan.fusion import cost_from_scores, fold_into_products, fuse, join_norms, repeat_in_place
from gpumodel.plan.graph import Op, Tensor, copy_op, prune, writers
from gpumodel.plan.join_rules import joined_for_gpu
from gpumodel.plan.memory import Spaces, place_for_streams, place_tensors
from gpumodel.plan.methods import choose_method, flops_per_case, is_product
from gpumodel.plan.placement import Group, Placement, place_layers
from gpumodel.plan.pooled_norms import pool_before_norms
from gpumodel.plan.precision import lower_precision, match_factors
from gpumodel.plan.rates import RateColumn
from gpumodel.plan.recomputation import recompute_cheap_ops
from gpumodel.plan.reductions import add_reductions
from gpumodel.plan.slicing import slice_updates
from gpumodel.plan.stages import Stage, make_stages
from gpumodel.plan.state import State
from gpumodel.plan.steps import Minibatches, Stepped
from gpumodel.plan.tape import PLANAR, Tape
from gpumodel.plan.target import Target
from gpumodel.plan.updates import add_updates, apply_masks, is_trained

# A case with less work than this is not worth sharing between threads.
LEAST_SHARED_FLOPS = 50_000_000


class Network(Stepped, Protocol):
    @property
    def placements(self) -> Mapping[str, tuple[int, ...]]: ...
    def emit(self, builder: Builder) -> Mapping[str, Value]: ...


@dataclass(frozen=True)
class Purpose:
    training: bool  # random and batch-dependent layers take their training form
    # Under "features", each feature comes with the objective's gradient there, as the feature `gradient_name(layer)`.
    backward: Literal["none", "features", "gradients", "update"] = "none"
    features: tuple[str, ...] = ()  # layers whose outputs are wanted
    few: bool = False  # no step has more than `Planner.few_cases`


def gradient_name(feature: str) -> str:
    return f"gradient at\n{feature}"  # no layer's name has a line break


@dataclass(frozen=True)
class Output:
    kind: Literal["cost", "feature", "gradient"]
    name: str | Slot
    tensor: Tensor

    @property
    def layer(self) -> str:
        return self.name.layer if isinstance(self.name, Slot) else self.name


@dataclass(frozen=True)
class Plan:
    stages: list[Stage]
    spaces: Spaces
    max_cases: int
    outputs: list[Output] = field(default_factory=list)  # by port
    rate_columns: list[RateColumn] = field(default_factory=list)
    ports: frozenset[int] = frozenset()  # the matrices that any rank reads

    @property
    def ops(self) -> list[Op]:
        return [op for stage in self.stages for op in stage.ops]


class Planner:
    """Makes the plans of one net, which all share its state."""

    def __init__(self, net: Network, target: Target, minibatch: int, masked: Iterable[Slot] = ()) -> None:
        self.net = net
        self.target = target
        self.minibatches = Minibatches.of(net, minibatch)
        copies_all = target.device == "cuda" or target.uses_library
        self.state = State(target.precision, self.minibatches.cases_per_pass(minibatch), copies_all)
        net.emit(Recorder(tape := Tape(), self.state, training=True))
        self.placement = place_layers(net.placements, self.state.arrays.values(), target.rank, target.ranks)
        self.loading_groups = _loading_groups(tape.ops, self.placement)
        for slot in masked:
            self.state.add_mask(slot)
        is_large = sum(map(flops_per_case, tape.ops)) >= LEAST_SHARED_FLOPS
        shares = is_large and target.device == "cpu" and target.ranks == 1 and not net.carries_state
        # Up to so many, tiles would leave threads idle, and large weights are read for little work.
        self.few_cases = min(max(1, target.threads // 2), self.state.step_cases) if shares else 0

    def plan(self, purpose: Purpose, mixed: frozenset[int] = frozenset(), tight: bool = False) -> Plan:
        """`mixed` names the matrices that hold mixed labels. A `tight` plan takes the least memory that it can."""
        cases = self.few_cases if purpose.few else self.state.step_cases
        outputs: list[Output] = []
        ops = self._forward(purpose, mixed, outputs)
        for op in ops:
            if is_product(op):
                choose_method(op, self.target, math.ceil(cases / len(self.placement.of(op.layer))))

        gradients: dict[Slot, Tensor] = {}
        if purpose.backward == "features":
            ops += _feature_gradients(ops, outputs)
        elif purpose.backward != "none":
            updates = purpose.backward == "update"
            scale = self.state.loss_scale if updates else None
            backward = Backward(ops, lambda use: not updates or is_trained(use), scale, (), self.target.fuse)
            ops, gradients = ops + backward.ops, backward.gradients
        cost_from_scores(ops)
        if self.target.fuse:
            repeat_in_place(ops)
        if self.target.fuses_on_gpu:
            ops = pool_before_norms(ops)
        passes, columns = set(ops), list[RateColumn]()
        if purpose.backward == "update":
            ops, columns = add_updates(ops, self.state, gradients)
        else:
            ops += [_store(Output("gradient", slot, x), outputs) for slot, x in gradients.items()]
        ops = sorted(prune(ops), key=lambda op: op.kind == "remember")  # last, where it ends no stage
        ports = frozenset(op.args["port"] for op in ops if op.kind == "load")
        ops = self._alone(ops) if self.target.ranks == 1 else self._among_ranks(ops, passes)
        plan = self._finish(ops, cases, tiles=not purpose.few, room=0 if tight else self.target.room)
        return replace(plan, outputs=outputs, rate_columns=columns, ports=ports)

    def smaller_plans(self, purpose: Purpose) -> Iterator[tuple[int, Plan]]:
        """For each power of two below the minibatch's size, from the largest."""
        masked = [slot for slot, array in self.state.arrays.items() if array.mask]
        for power in reversed(range((self.minibatches.size - 1).bit_length())):
            yield 1 << power, Planner(self.net, self.target, 1 << power, masked).plan(purpose, tight=True)

    def _alone(self, ops: list[Op]) -> list[Op]:
        if self.target.fuses_on_cpu:
            ops = slice_updates(ops)
        return self._with_matching_types(apply_masks(ops))

    def _among_ranks(self, ops: list[Op], passes: set[Op]) -> list[Op]:
        """The updates wait until the passes are over, while their gradients travel."""
        first = self._with_matching_types([op for op in ops if op in passes])
        updates = apply_masks([op for op in ops if op not in passes])
        return own_ops(add_reductions(first, updates, self.placement, self.target.share_norm), self.placement)

    def _with_matching_types(self, ops: list[Op]) -> list[Op]:
        return ops if self.target.precision == "f32" else match_factors(ops, self.target.precision)

    def plan_copies(self) -> Plan:
        """Makes the 16-bit copies from weights that were written from outside."""
        ops = [
            copy_op(array.slot.layer, source, copy)
            for array in self.state.arrays.values()
            for source, copy in ((array.values, array.copy), (array.average, array.average_copy))
            if source and copy
        ]
        return self._finish(ops, 1)

    def _forward(self, purpose: Purpose, mixed: frozenset[int], outputs: list[Output]) -> list[Op]:
        tape = Tape(averaged=not purpose.training and purpose.backward in ("none", "features"))
        values = self.net.emit(Recorder(tape, self.state, purpose.training, mixed))
        stores = [_store(Output("cost", op.layer, op.writes["y"]), outputs) for op in tape.ops if op.kind == "cost"]
        for name in purpose.features:
            tape.enter(name)
            (tensor,), channels = tape.aligned([values[name]])
            stores.append(_store(Output("feature", name, tensor), outputs, channels))
        only_looks = purpose.training and purpose.backward != "update"
        ops = [op for op in tape.ops if not (only_looks and op.kind in ("track_moments", "remember"))]
        ops = prune(ops + stores)
        if self.target.fuse:
            ops = fuse(join_norms(ops))
        if self.target.precision != "f32":
            lower_precision(ops, self.target.precision)
        return ops

    def _finish(self, ops: list[Op], cases: int, tiles: bool = True, room: int = 0) -> Plan:
        for op in ops:
            if self.target.tf32 and (is_product(op) or op.kind == "matmul"):
                op.args["tf32"] = True
        if self.target.fuses_on_cpu:
            ops = fold_into_products(ops)
        _mark_steady(ops)
        if self.target.fuses_on_gpu:
            ops = joined_for_gpu(ops)
        stages = make_stages(ops, self.target if tiles else replace(self.target, tiles=False), cases)
        if self.target.reuse_memory:
            stages = recompute_cheap_ops(stages)
        if room and self.target.reuse_memory:
            spaces = place_for_streams([op for stage in stages for op in stage.ops], cases)
            if self.state.bytes + spaces.work_bytes <= room:
                return Plan(stages, spaces, cases)
        return Plan(stages, place_tensors(stages, cases, self.target.reuse_memory), cases)


def _mark_steady(ops: list[Op]) -> None:
    changed = {x.storage for op in ops for x in op.writes.values()}
    for op in ops:
        if op.kind in ("conv", "conv_grad_input", "batch_norm"):
            op.steady = changed.isdisjoint(x.storage for x in op.reads.values() if not x.per_case)


def _loading_groups(ops: list[Op], placement: Placement) -> set[tuple[int, Group]]:
    """Each matrix, with each group of ranks that reads it."""
    written_by = writers(ops)
    loads = ((written_by.get(x), op) for op in ops for x in op.tensors.values())
    return {(load.args["port"], placement.of(op.layer)) for load, op in loads if load and load.kind == "load"}


def _feature_gradients(forward: list[Op], outputs: list[Output]) -> list[Op]:
    """The backward pass as far as the features, and no array's gradient."""
    stores = [op for op in forward if op.kind == "store" and outputs[op.args["port"]].kind == "feature"]
    backward = Backward(forward, lambda _: False, features=[op.reads["x"] for op in stores])
    for op in stores:
        gradient = Output("feature", gradient_name(op.layer), backward.gradient_of(op.reads["x"]))
        backward.ops.append(_store(gradient, outputs, op.args["channels"]))
    return backward.ops


def _store(output: Output, outputs: list[Output], channels: int = PLANAR) -> Op:
    outputs.append(output)
    return Op("store", output.layer, {"x": output.tensor}, {}, {"port": len(outputs) - 1, "channels": channels})
