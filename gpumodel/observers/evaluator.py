"""Gives each test one metric, from the validation batches if there are any, and keeps the best checkpoint."""

import math
import re
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from gpumodel.checkpoint import BEST_LINK, Output, checkpoint_files, mark_best, name_order
from gpumodel.observers import events
from gpumodel.observers.base import Bystander, ObservedModel, Observer
from gpumodel.observers.files import cost_values
from gpumodel.options import OptionException, RangeOptionParser
from gpumodel.runs.metrics import PIXEL_SCORES, SCORES
from providers import DataProvider
from providers.digests import recorded_digests
from providers.folder import batch_path
from providers.paths import expand_home

METRIC = re.compile(r"(max:)?(.*?)(?:\[(\d{1,9})\])?", re.DOTALL)


class EvaluatedModel(ObservedModel, Protocol):
    test_one: int
    num_epochs: int
    has_test_data: bool
    has_unsaved_work: bool
    model_state: dict[str, Any]
    test_data_provider: DataProvider

    def is_steered(self) -> bool: ...
    def goes_by_metric(self) -> bool: ...
    def rotates_tests(self) -> bool: ...
    def get_test_scores(self, validation: bool) -> dict[str, float]: ...


class Evaluator(Observer):
    """Records each test and sends its metric. It also checks that the held-out cases are not trained on."""

    model: EvaluatedModel

    def __init__(self, model: EvaluatedModel) -> None:
        super().__init__(model)
        self._batches = model.watching.valid_batch_range
        stored = model.load_dic.stored_values if model.load_dic else {}
        # Release 0.1.0 evaluated one batch in turn. The values that it stored must not compete with whole ones.
        self.state.setdefault("began_in_turn", bool(stored.get("test_one")) and len(model.test_batch_range) > 1)

    def __enter__(self) -> None:
        if not self.model.test_only:
            self._check_held_out()

    def notify(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.TrainingStarted():
                self._warn_of_overlap()
                if model.test_one and len(model.test_batch_range) > 1 and not model.rotates_tests():
                    text = "The tests decide this run's course or its best, so each takes the whole test range."
                    model.notify(events.Notice(text))
            case events.BatchFinished(output=output) if model.watching.watched_metric:
                self._metric(output)  # so that a wrong name shows after one batch
            case events.TestFinished() if model.test_only:
                self._report_scores(validation=False)
                self._label_training_error()
            case events.TestFinished(output, scheduled, whole_range, validation):
                values = cost_values(model, output) | self._report_scores(validation=False)
                self._label_training_error()
                model.measure("test", values, whole_range=whole_range, trained_on=self._seen["test"] > 0)
                if validation:
                    model.notify(events.ValidationFinished(validation))
                    values = cost_values(model, validation) | self._report_scores(validation=True)
                    if seen := self._seen["valid"]:
                        text = f"This is not a validation error: {_seen_cases(seen)}."
                        model.notify(events.NotHeldOut(text, validation=True))
                    model.measure("valid", values, trained_on=seen > 0)
                if validation or whole_range:
                    self._evaluate(validation or output, scheduled)

    def _report_scores(self, validation: bool) -> dict[str, float]:
        scores = self.model.get_test_scores(validation)
        if any(map(math.isfinite, scores.values())):
            values = ", ".join(f"{name} {value:.6f}" for name, value in scores.items())
            self.model.notify(events.Detail(f"{'Validation' if validation else 'Test'} scores: {values}"))
        return scores

    def _evaluate(self, output: Output, scheduled: bool) -> None:
        if found := self._metric(output):
            metric, value = found
            title = f"{'valid' if self._batches else 'test'}/{metric}"
            basis = f"{title} on {RangeOptionParser.to_string(self._batches or self.model.test_batch_range)}"
            basis += " as a whole" * (bool(self.state["began_in_turn"]) and not self._batches)
            loss = -value if metric.startswith("max:") else value
            self.model.notify(events.Judged(title, basis, value, loss, scheduled))

    def _metric(self, output: Output) -> tuple[str, float] | None:
        """The metric's full name and its value. None if the model reports no costs, and none was asked for."""
        wanted, costs = self.model.watching.watched_metric, self.model.get_costs_per_case(output)
        match = METRIC.fullmatch(wanted)
        assert match
        direction, name = match[1] or "", match[2] or next(iter(costs), "")
        scores = self.model.get_test_scores(validation=bool(self._batches))
        if not wanted and (main := next(filter(scores.__contains__, PIXEL_SCORES), None)):
            return f"max:{main}", scores[main]  # by the share of wrong pixels, missing a rare class would cost little
        if name in scores and name not in costs and not match[3]:
            return f"max:{name}", scores[name]
        values = costs.get(name, [])
        index = int(match[3]) if match[3] else int(len(values) > 1)
        if index < len(values):
            return f"{direction}{name}[{index}]", values[index]
        if wanted:
            known = ", ".join(list(cost_values(self.model, output))[:20])
            known += f"; or for a classifier {', '.join(SCORES)}; or for pixels {', '.join(PIXEL_SCORES)}"
            raise OptionException(f"--metric {wanted}: the model reports no such value. Give one of: {known}")
        return None

    def _overlaps(self) -> dict[str, list[int]]:
        """Maps the option of each held-out range to its batches that are also trained on."""
        model = self.model
        ranges = {"--valid-range": self._batches or (), "--test-range": model.test_batch_range * model.has_test_data}
        shared = {option: sorted(set(batches) & set(model.train_batch_range)) for option, batches in ranges.items()}
        return {option: batches for option, batches in shared.items() if batches}

    def _check_held_out(self) -> None:
        """Refuses a new run that would go by its training cases. A resume may fold held-out batches into training."""
        model, option = self.model, "--valid-range" if self._batches else "--test-range"
        shared = self._overlaps().get(option)
        if not shared or model.load_dic or not model.goes_by_metric():
            return
        if self._is_a_file(shared[0]):
            raise OptionException(
                f"--train-range and {option} overlap in {_named(shared)}, so the run would be judged by cases "
                "that it has trained on. Give ranges that share no batch."
            )

    def _is_a_file(self, batchnum: int) -> bool:
        """Without batch files, one number can mean one batch in training and another in a test."""
        return batch_path(expand_home(self.model.data_path or ""), batchnum).exists()

    def _label_training_error(self) -> None:
        """Says below a test's result that it includes training cases, since a warning at the start scrolls away."""
        model, trained = self.model, self.model.train_batch_range
        if model.test_only:  # what counts is the checkpoint's training, and only if this is its data
            stored = model.load_dic.stored_values if model.load_dic else {}
            trained = (stored.get("train_batch_range") or []) if has_own_data(model) else []
        shared = sorted(set(model.test_batch_range) & set(trained))
        if shared and self._is_a_file(shared[0]):
            text = f"This is not a test error: the test range includes {_named(shared)} of the training range."
            model.notify(events.NotHeldOut(text))
        elif seen := self._seen["test"]:
            model.notify(events.NotHeldOut(f"This is not a test error: {_seen_cases(seen)}."))

    @cached_property
    def _seen(self) -> dict[str, int]:
        """Counts the held-out cases that the net has trained on in any folder, as after a new split of its data."""
        model, counts = self.model, {"test": 0, "valid": 0}
        if (trained := model.model_state.get("trained_digests")) is None:
            return counts
        meta = getattr(model.test_data_provider, "batch_meta", {})
        for kind, batches in ("test", model.test_batch_range), ("valid", self._batches):
            if batches and (digests := recorded_digests(meta, batches)) is not None:
                counts[kind] = int(np.isin(digests, trained).sum())
        return counts

    def _warn_of_overlap(self) -> None:
        for option, shared in self._overlaps().items():
            kind = "test" if option == "--test-range" else "validation"
            text = f"--train-range and {option} overlap in {_named(shared)}, so the {kind} error will be too low."
            self.model.notify(events.Notice(text, warning=True))


def has_own_data(model: ObservedModel) -> bool:
    """Whether the data is that of the loaded checkpoint."""
    stored, data = model.load_dic.stored_values if model.load_dic else {}, model.op.builtin("data_path")
    return bool(data and (data.inherited or data.value == stored.get("data_path")))


def _seen_cases(count: int) -> str:
    return f"the net has trained on {count:,} of its cases"


def _named(batches: list[int]) -> str:
    return f"batch {batches[0]}" if len(batches) == 1 else f"batches {batches[0]}-{batches[-1]}"


class BestKeeper(Bystander):
    """Links to the best checkpoint. Its metric is stored in that very checkpoint, so no crash can part the two."""

    model: EvaluatedModel
    subject = "The link to the best checkpoint"
    state_types: ClassVar = {"loss": Real}
    _passed_over: events.Judged | None = None  # the test of the present weights, if it did not compete

    def __init__(self, model: EvaluatedModel) -> None:
        super().__init__(model)
        loaded = model.load_dic.path if model.load_dic else None
        option = model.op.builtin("keep_best")
        if loaded and option and option.value is None and self._is_own_link(loaded.with_name(BEST_LINK)):
            option.value = 1  # after `--patience 0`, say, the link would otherwise go stale

    def __enter__(self) -> None:
        loaded = self.model.load_dic
        if self.model.test_only and loaded and loaded.path and loaded.from_folder:
            best = loaded.path.with_name(BEST_LINK)
            if best.exists() and not best.samefile(loaded.path):
                text = f"Taking {loaded.path}, the run's latest checkpoint. For its best, give --load-file {best}"
                self.model.notify(events.Notice(text))

    def record(self, event: events.Event) -> None:
        model, state = self.model, self.state
        match event:
            case events.WorkBegan(branched=True):
                state.clear()
            case events.TrainingStarted(folder) if model.load_dic and model.load_dic.path:
                if model.load_dic.path.parent.resolve() == folder.resolve():
                    self._take_up(folder)
            case events.Judged(loss=loss) if math.isfinite(loss) and self._competes(event):
                self._consider(event)
            case events.Judged(loss=loss) if math.isfinite(loss):
                self._passed_over = event
            case events.BatchStarted() | events.TrainingEnded():
                self._passed_over = None
            case events.EndingEarly() if self._passed_over:  # so it was the last after all
                model.has_unsaved_work |= self._consider(self._passed_over)
            case events.CheckpointSaved(path):
                self._link_if_best(path)

    @property
    def _keeps(self) -> bool:
        chosen = self.model.watching.keep_best
        return self.model.is_steered() if chosen is None else bool(chosen)

    def _competes(self, test: events.Judged) -> bool:
        """Under patience every test does, since such a run ends on one that is worse than an earlier one."""
        model = self.model
        is_end = model.epoch == 0 or (model.epoch >= model.num_epochs and model.batchnum == model.train_batch_range[-1])
        return model.watching.best_of == "all" or bool(model.watching.stop_patience) or is_end or not test.scheduled

    def _consider(self, test: events.Judged) -> bool:
        """Whether it is the best so far."""
        model, state = self.model, self.state
        if state.get("basis", test.basis) != test.basis:
            if self._keeps:
                model.notify(events.Notice(f"The best is now judged by {test.basis}, so the search starts afresh."))
            state.clear()
        if test.loss >= state.get("loss", math.inf):
            return False
        state.update(basis=test.basis, loss=test.loss, position=(model.epoch, model.batchnum))
        model.measure("best", {test.title: test.value})
        if self._keeps:
            model.notify(events.Detail(f"Best so far: {test.title} = {test.value:.6f}"))
        return True

    def _take_up(self, folder: Path) -> None:
        """Sets the link right on a resume: the run may have died before it set it, or --keep-best may have changed."""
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
