"""A run that starts from a checkpoint's weights, pruned."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumodel.checkpoint import Checkpoint
from gpumodel.driver.events import Event, Notice, TrainingEnded, WorkBegan
from gpumodel.model import ConvNet
from gpumodel.net import Net
from gpumodel.net.forms import MatrixName
from gpumodel.observers.patience import ProgressWatcher
from gpumodel.options import OptionsParser
from gpumodel.study.errors import StudyError
from gpumodel.study.pruning import (
    Arrays,
    Masks,
    Scope,
    current_masks,
    emptied,
    impose,
    magnitude_masks,
    prunable,
    tally,
)
from gpumodel.text import table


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
            raise StudyError(
                f"{self.save_file} holds a run that is not pruned as asked. Choose a new folder for --out."
            )
        return masks

    def _start_afresh(self) -> None:
        if self._trains_on and self._run.next_position.epoch > self.num_epochs:
            raise StudyError(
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
        run, folder = self._run, self._run.store.open().path
        self.notify(WorkBegan(folder.resolve(), run.store.is_branch))
        run.drop_extra_tests()
        run.test(scheduled=False)
        self.save_state()
        run.store.wait()
        self.notify(TrainingEnded(True, folder))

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
