"""Magnitude pruning: the smallest weights become zero, and masks keep them there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Checkpoint
from gpumodel.errors import UserError
from gpumodel.model import ConvNet
from gpumodel.net import Net, State
from gpumodel.net.builder import Slot
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.forms import MatrixName
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.masks import Mask, get_mask, set_mask
from gpumodel.net.state import COUNTS, SUFFIXES, item_of, set_item
from gpumodel.observers.events import Event, Notice, TrainingEnded
from gpumodel.observers.steering import ProgressWatcher
from gpumodel.options import OptionsParser
from gpumodel.text import table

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


def prunable(net: Net, names: Sequence[str] = ()) -> list[Slot]:
    """The matrices that these layers read, or that any does. A shared one counts once, as its owner's."""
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
    """Of equal values, the earlier go first."""
    if count == 0:
        return np.ones(sizes.size, bool)
    threshold = np.partition(sizes, count - 1)[count - 1]
    kept: Mask = sizes >= threshold
    below = sizes.size - np.count_nonzero(kept)
    kept[np.flatnonzero(sizes == threshold)[: count - below]] = False
    return kept


def impose(layers: State, masks: Masks) -> None:
    """Weights and momenta change in place, so that the layers which borrow them follow."""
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


def emptied(masks: Masks) -> list[str]:
    """A warning for each matrix that has no weight left."""
    cure = "Use --scope layer, or leave it out with --layers."
    return [f"Layer {quoted(slot.layer)} has no weight left. {cure}" for slot, mask in masks.items() if not mask.any()]


def _matrix(layers: Arrays, slot: Slot) -> Any:
    return layers[slot.layer]["weights"][slot.index]


@dataclass(frozen=True)
class Cut:
    sparsity: float
    scope: Scope = "global"
    layers: Sequence[str] = ()

    def masks(self, net: Net, layers: Arrays) -> Masks:
        return magnitude_masks(layers, prunable(net, self.layers), self.sparsity, self.scope)


class MaskedNet(ConvNet):
    """A subclass chooses the masks."""

    def choose_masks(self) -> Masks:
        raise NotImplementedError

    def init_model_state(self) -> None:
        super().init_model_state()
        if masks := self.choose_masks():
            impose(self.layers, masks)
            self.notify(Notice(sparsity_table(self.net, current_masks(self.layers, prunable(self.net)))))
            for warning in emptied(masks):
                self.notify(Notice(warning, warning=True))


class PrunedNet(MaskedNet):
    """Trains on if the command line gives --epochs, and otherwise tests. Either way the pruned net is saved."""

    def __init__(self, op: OptionsParser, checkpoint: Checkpoint, cut: Cut) -> None:
        self._cut = cut
        self._source: Path = checkpoint["path"]
        self._trains_on = op.options["num_epochs"].value_given and not op.options["num_epochs"].inherited
        super().__init__(op, checkpoint)

    def choose_masks(self) -> Masks:
        masks = self._cut.masks(self.net, self.layers)
        if self._source.resolve().parent != Path(self.save_file).resolve():
            self._start_afresh()
        elif tally(*masks.values()) != tally(*current_masks(self.layers, list(masks)).values()):
            raise UserError(f"{self.save_file} holds a run that is not pruned as asked. Choose a new folder for --out.")
        return masks

    def _start_afresh(self) -> None:
        if self._trains_on and self.next_position.epoch > self.num_epochs:
            raise UserError(
                f"--epochs counts from the start of the run, and {self._source} has had {self.epoch}. "
                "Give more than that, or leave it out to prune without training."
            )
        for observer in self.observers:
            if isinstance(observer, ProgressWatcher):  # the pruned net need not beat the whole one to go on
                observer.state.clear()

    def train(self) -> None:
        if self._trains_on:
            super().train()
            return
        self.test_and_save()

    def notify(self, event: Event) -> None:
        if isinstance(event, TrainingEnded):  # the commands that are printed now are for an ordinary run
            self.op.program = [*self.op.program[:-1], "train"]
        super().notify(event)


def sparsity_table(net: Net, masks: Masks) -> str:
    def name(layer: str, index: int | None) -> str:
        return str(MatrixName(layer, index)) if len(net.trainable[layer].owners) > 1 else layer

    counts = [(name(slot.layer, slot.index), tally(mask)) for slot, mask in masks.items()]
    counts.append(("total", tally(*masks.values())))
    rows = [(label, f"{count.weights:,}", f"{count.kept:,}", f"{count.sparsity:.1%}") for label, count in counts]
    return table([("layer", "weights", "kept", "sparsity"), *rows])
