"""Magnitude pruning: the smallest weights become zero, and masks keep them there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import load_for_use
from gpumodel.errors import UserError, warn
from gpumodel.experiments.command import Command, has_checkpoint
from gpumodel.model import ConvNet
from gpumodel.net import Net, State
from gpumodel.net.builder import Slot
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.forms import MatrixName
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.masks import Mask, get_mask, set_mask
from gpumodel.net.state import COUNTS, SUFFIXES, item_of, set_item
from gpumodel.observers.events import Notice
from gpumodel.observers.steering import ProgressWatcher
from gpumodel.text import table
from providers.paths import expand_home

Scope = Literal["global", "layer"]
Masks = dict[Slot, Mask]
Arrays = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Tally:
    weights: int
    kept: int

    @property
    def sparsity(self) -> float:
        return 1 - self.kept / self.weights


@dataclass(frozen=True)
class Cut:
    """How much to prune, and where."""

    sparsity: float
    scope: Scope = "global"
    layers: Sequence[str] = ()

    def masks(self, net: Net, layers: Arrays) -> Masks:
        return magnitude_masks(layers, prunable(net, self.layers), self.sparsity, self.scope)


def prunable(net: Net, names: Sequence[str] = ()) -> list[Slot]:
    """The weight matrices of the named layers, or else of all. A shared one counts once, as its owner's."""
    layers = {name: layer for name, layer in net.layers.items() if isinstance(layer, WeightLayer)}
    if not layers:
        raise UserError("The net has no layer with a weight matrix, so there is nothing to prune.")
    for name in names:
        if name not in layers:
            raise UserError(f"--layers: {quoted(name)} is no layer with a weight matrix; {suggestion(name, layers)}")
    chosen = (layer for name, layer in layers.items() if name in names or not names)
    return list(dict.fromkeys(Slot(owner.name, "weights", index) for layer in chosen for owner, index in layer.owners))


def current_masks(layers: Arrays, slots: Sequence[Slot]) -> Masks:
    masks = {slot: get_mask(layers[slot.layer], slot.index or 0) for slot in slots}
    return {slot: np.ones(_matrix(layers, slot).shape, bool) if mask is None else mask for slot, mask in masks.items()}


def magnitude_masks(layers: Arrays, slots: Sequence[Slot], sparsity: float, scope: Scope) -> Masks:
    """Prunes that share of all the matrices together, or of each. What is pruned already counts, and stays pruned."""
    masks = current_masks(layers, slots)
    for group in [slots] if scope == "global" else [[slot] for slot in slots]:
        sizes = np.concatenate([np.where(masks[slot], np.abs(_matrix(layers, slot)), -1).ravel() for slot in group])
        kept = _without_smallest(sizes, round(sparsity * sizes.size))
        ends = np.cumsum([masks[slot].size for slot in group])
        for slot, part in zip(group, np.split(kept, ends[:-1]), strict=True):
            masks[slot] = masks[slot] & part.reshape(masks[slot].shape)
    return masks


def _without_smallest(sizes: NDArray[np.float32], count: int) -> Mask:
    """A mask that drops the `count` smallest values. Of equal ones, the earlier go first."""
    if count == 0:
        return np.ones(sizes.size, bool)
    threshold = np.partition(sizes, count - 1)[count - 1]
    kept: Mask = sizes >= threshold
    below = sizes.size - np.count_nonzero(kept)
    kept[np.flatnonzero(sizes == threshold)[: count - below]] = False
    return kept


def impose(layers: State, masks: Masks) -> None:
    """Stores the masks and zeroes what they prune: in place, so that the layers which share a matrix follow."""
    for slot, mask in masks.items():
        entry, index = layers[slot.layer], slot.index or 0
        set_mask(entry, index, None if mask.all() else mask)
        for key in "weights", "weightsInc":
            entry[key][index][~mask] = 0
        for key in ("weights" + suffix for suffix in SUFFIXES if suffix not in COUNTS):
            if (array := item_of(entry, key, index)) is not None:
                set_item(entry, key, index, np.where(mask, array, np.float32(0)))


def tally(*masks: Mask) -> Tally:
    return Tally(sum(mask.size for mask in masks), sum(int(np.count_nonzero(mask)) for mask in masks))


def _matrix(layers: Arrays, slot: Slot) -> Any:
    return layers[slot.layer]["weights"][slot.index]


def prune_run(command: Command, source: str, out: str, cut: Cut) -> None:
    """Prunes a checkpoint into a new run. That trains on if the command gives --epochs, and is otherwise tested."""
    title = ""
    if not has_checkpoint(expand_home(out)):
        chosen = load_for_use(source)
        for warning in chosen.warnings:
            warn(warning)
        source, title = chosen.source, chosen.title
        del chosen  # so that two copies of the weights are not in memory at once
    op, checkpoint = command.options(f"--load-file={source}", f"--save-file={out}")
    trains_on = op.options["num_epochs"].value_given and not op.options["num_epochs"].inherited

    def prepare(model: ConvNet) -> None:
        masks = cut.masks(model.net, model.layers)
        if title:
            _start_afresh(model, title, trains_on)
        elif tally(*masks.values()) != tally(*current_masks(model.layers, list(masks)).values()):
            raise UserError(
                f"{model.save_file} holds a run that is not pruned as asked. Choose a new folder for --out."
            )
        prune_model(masks, model)

    model = ConvNet(op, checkpoint, prepare=prepare)
    model.resume_program = [*op.program[:-1], "train"]  # the result is an ordinary run
    if trains_on:
        model.run()
    else:
        model.test_and_save()


def _start_afresh(model: ConvNet, source: str, trains_on: bool) -> None:
    if trains_on and model.next_position.epoch > model.num_epochs:
        raise UserError(
            f"--epochs counts from the start of the run, and {source} has had {model.epoch}. "
            "Give more than that, or leave it out to prune without training."
        )
    model.notify(Notice(f"Pruning {source}"))
    for observer in model.observers:
        if isinstance(observer, ProgressWatcher):  # the pruned net need not beat the whole one to go on
            observer.state.clear()


def prune_model(masks: Masks, model: ConvNet) -> None:
    """Imposes the masks on a model whose weights are not yet on the device, and logs what is left of each matrix."""
    if not masks:
        return
    impose(model.layers, masks)
    model.notify(Notice(_sparsity_table(model.net, current_masks(model.layers, prunable(model.net)))))
    cure = "Use --scope layer, or leave it out with --layers."
    for slot, mask in masks.items():
        if not mask.any():
            model.notify(Notice(f"Layer {quoted(slot.layer)} has no weight left. {cure}", warning=True))


def _sparsity_table(net: Net, masks: Masks) -> str:
    def name(layer: str, index: int | None) -> str:
        return str(MatrixName(layer, index)) if len(net.trainable[layer].owners) > 1 else layer

    counts = [(name(slot.layer, slot.index), tally(mask)) for slot, mask in masks.items()]
    counts.append(("total", tally(*masks.values())))
    rows = [(label, f"{count.weights:,}", f"{count.kept:,}", f"{count.sparsity:.1%}") for label, count in counts]
    return table([("layer", "weights", "kept", "sparsity"), *rows])
