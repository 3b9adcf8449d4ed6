"""Sums up each test, and at the end says how good the checkpoint is that the run leaves for use."""

from pathlib import Path
from typing import ClassVar, Protocol

from gpumodel.checkpoint import BEST_LINK, Output, name_order, position_for_use
from gpumodel.observers import events
from gpumodel.observers.base import Observer
from gpumodel.observers.evaluator import EvaluatedModel, has_own_data
from gpumodel.observers.narrator import Narrator
from gpumodel.runs.progress import is_finite
from gpumodel.text import one_line

TRAINED_ON = "The net has trained on some or all of them, so this says little about new ones."
CHOSEN_ON = "They also steered the run or chose its checkpoint, so new ones may do worse."
ONE_BATCH = "They are only one batch of the test range."
UNTOUCHED = "No choice was made on them."
MOST_LETTERS = 1000  # of a stored verdict


class SummedModel(EvaluatedModel, Protocol):
    @property
    def narrator(self) -> Narrator: ...


class Results(Observer):
    """Keeps the verdicts on the latest and the best test in the checkpoints, so that a later launch can give them."""

    model: SummedModel
    state_types: ClassVar = {"latest": dict, "best": dict, "deciding_batches": list}

    def __init__(self, model: SummedModel) -> None:
        super().__init__(model)
        self._is_best = self._is_trained_on = False

    def notify(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(branched=True):
                for key in "latest", "best", "head_judged_by":
                    self.state.pop(key, None)
                self.state["is_branch"] = True
            case events.Judged(basis=basis) if self._is_fitted_head(self.model.epoch):
                self.state["head_judged_by"] = basis
            case events.Judged(basis=basis) if basis != self.state.get("head_judged_by"):
                self.state.pop("head_judged_by", None)  # the search for the best starts afresh, without the head
            case events.TestStarted():
                self._is_best = self._is_trained_on = False
            case events.Measured(measurement) if measurement.kind == "best":
                self._is_best = True
            case events.NotHeldOut(validation=False):
                self._is_trained_on = True
            case events.TestFinished(output, whole_range=whole_range, validation=validation):
                self._sum_up(output, validation, whole_range)
            case events.TrainingEnded(resume_from=resume_from) if resume_from:
                self.model.notify(self._conclusion(event, resume_from))

    def _is_fitted_head(self, epoch: int) -> bool:
        """A run that branches from epoch 0 has changed that net, as by pruning it."""
        return epoch == 0 and not self.state.get("is_branch")

    def _sum_up(self, output: Output, validation: Output | None, whole_range: bool) -> None:
        model, caveat = self.model, self._caveat(whole_range)
        verdict = model.narrator.verdict(output) if is_finite(output) else ""
        verdict = verdict and f"{verdict} {caveat}".strip()
        if not model.test_only:
            self.state["latest"] = {"position": [model.epoch, model.batchnum], "verdict": verdict}
            if self._is_best:
                self.state["best"] = dict(self.state["latest"])
        of_head = self._is_fitted_head(model.epoch)
        model.notify(events.TestSummed(output, validation, whole_range, verdict, self._is_best, of_head))

    def _caveat(self, whole_range: bool) -> str:
        has_chosen = self._has_chosen()
        if self._is_trained_on:
            return TRAINED_ON
        doubts = [CHOSEN_ON] * has_chosen + [ONE_BATCH] * (not whole_range)
        return " ".join(doubts) or ("" if self.model.test_only else UNTOUCHED)

    def _has_chosen(self) -> bool:
        """Whether any test batch has decided something, in this launch or an earlier one."""
        model = self.model
        if model.test_only and not has_own_data(model):
            return False
        stored = model.load_dic.stored_values if model.load_dic and model.test_only else {}
        tested = stored.get("test_batch_range") or model.test_batch_range
        deciding = {number for number in self.state.get("deciding_batches", ()) if isinstance(number, int)}
        deciding.update(model.watching.valid_batch_range or (tested if model.goes_by_metric() else ()))
        if not model.test_only:
            self.state["deciding_batches"] = sorted(deciding)
        return not deciding.isdisjoint(model.test_batch_range)

    def _conclusion(self, end: events.TrainingEnded, saved: Path) -> events.Concluded:
        loaded = self.model.load_dic
        if loaded and loaded.from_folder and saved == loaded.path:
            saved = saved.parent
        position = position_for_use(saved) if saved.is_dir() else name_order(saved.name)[:2]
        records = (self.state.get(key, {}) for key in ("latest", "best"))
        found: dict[str, object] = next(
            (record for record in records if record.get("position") == list(position or ())), {}
        )
        verdict = one_line(str(found.get("verdict", "")), MOST_LETTERS)
        return events.Concluded(end, saved, self._name_kept(saved, position) if position else "", verdict)

    def _name_kept(self, saved: Path, position: tuple[int, ...]) -> str:
        model, (epoch, batchnum) = self.model, position
        name, basis = f"checkpoint {epoch}.{batchnum}", "validation" if model.watching.valid_batch_range else "the test"
        is_best = (saved / BEST_LINK).exists()
        if self._is_fitted_head(epoch):
            beaten = is_best and self.state.get("latest", {}).get("position") != list(position)
            return f"Kept the fitted head ({name})" + (f": fine-tuning did no better in {basis}." if beaten else ".")
        if not self.state.get("head_judged_by"):
            return f"Kept {name}, the best in {basis}." if is_best else f"Kept {name}{', the latest' * saved.is_dir()}."
        return f"Kept the fine-tuned net ({name})" + (f": it beat the fitted head in {basis}." if is_best else ".")
