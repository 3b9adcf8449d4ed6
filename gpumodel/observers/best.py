"""The best figure so far, and the checkpoint that has it."""

import math
from numbers import Real
from pathlib import Path
from typing import ClassVar

from gpumodel.checkpoint import BEST_LINK, checkpoint_files, mark_best, name_order
from gpumodel.driver import IGPUModel, events
from gpumodel.observers.bystander import Bystander
from gpumodel.observers.judge import Judged


class BestKeeper(Bystander):
    """The figure is stored in the very checkpoint that earned it, so no crash can part the two."""

    subject = "The link to the best checkpoint"
    state_types: ClassVar = {"loss": Real}

    def __init__(self, model: IGPUModel) -> None:
        super().__init__(model)
        loaded = (model.load_dic or {}).get("path")
        option = model.op.builtin("keep_best")
        if loaded and option and option.value is None and self._is_own_link(loaded.with_name(BEST_LINK)):
            option.value = 1  # after `--patience 0`, say, the link would otherwise go stale

    def __enter__(self) -> None:
        loaded = self.model.load_dic or {}
        if self.model.test_only and loaded.get("from_folder"):
            best = loaded["path"].with_name(BEST_LINK)
            if best.exists() and not best.samefile(loaded["path"]):
                text = f"Taking {loaded['path']}, the run's latest checkpoint. For its best, give --load-file {best}"
                self.model.notify(events.Notice(text))

    def record(self, event: events.Event) -> None:
        model, state = self.model, self.state
        match event:
            case events.WorkBegan(branched=True):
                state.clear()
            case events.TrainingStarted(folder) if model.load_dic and "path" in model.load_dic:
                if model.load_dic["path"].parent.resolve() == folder.resolve():
                    self._take_up(folder)
            case Judged(title, basis, value, loss) if math.isfinite(loss):
                if state.get("basis", basis) != basis:
                    if self._keeps:
                        model.notify(events.Notice(f"The best is now judged by {basis}, so the search starts afresh."))
                    state.clear()
                if loss < state.get("loss", math.inf):
                    state.update(basis=basis, loss=loss, position=(model.epoch, model.batchnum))
                    model.measure("best", {title: value})
                    if self._keeps:
                        model.notify(events.Notice(f"Best so far: {title} = {value:.6f}"))
            case events.CheckpointSaved(path):
                self._link_if_best(path)

    @property
    def _keeps(self) -> bool:
        chosen = self.model.watching.keep_best
        return self.model.is_steered() if chosen is None else bool(chosen)

    def _take_up(self, folder: Path) -> None:
        """The run may have died before it set the link, or may only now have been told to keep its best, or not to."""
        link = folder / BEST_LINK
        if not self._keeps:
            if self._is_own_link(link):
                link.unlink()
        elif not self._is_own_link(link):
            if best := next(filter(self._is_best, checkpoint_files(folder)), None):
                mark_best(best)
            elif not link.exists():
                self.state.clear()

    def _is_best(self, checkpoint: Path) -> bool:
        return name_order(checkpoint.name)[:2] == self.state.get("position")

    def _is_own_link(self, link: Path) -> bool:
        return link.is_symlink() and link.exists() and self._is_best(link.readlink())

    def _link_if_best(self, checkpoint: Path) -> None:
        if self._keeps and self._is_best(checkpoint):
            mark_best(checkpoint)
