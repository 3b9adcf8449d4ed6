"""Finds the runs that a person names, and reads each one's curves and best value by one metric."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumodel.checkpoint import position_for_use
from gpumodel.errors import UserError, warn
from gpumodel.runs import Measurement, RunRecord, RunRecordError, find_runs
from gpumodel.runs.metrics import PIXEL_SCORES, SCORES
from providers.paths import expand_home

Curve = list[tuple[float, float]]  # epochs trained, and the value


@dataclass(frozen=True)
class RunMetrics:
    """A run's curves by one metric, and that metric's value for the checkpoint that stands for the run."""

    run: RunRecord
    metric: str  # such as logprob[1]; empty before the first test
    measured_on: str  # valid or test
    higher_is_better: bool
    train: Curve
    held_out: Curve
    epochs: float
    seconds: float
    best: float | None  # of the checkpoint that `predict` takes; None if that was not tested
    best_epoch: float | None
    test_at_best: float | None
    flaw: str = ""  # why `best` cannot be held against other runs'

    @property
    def title(self) -> str:
        flaw = f" ({self.flaw})" if self.flaw else ""
        return f"{self.measured_on}/{'max:' * self.higher_is_better}{self.metric}{flaw}" if self.metric else ""


def read_metrics(words: Sequence[str], home: Path, wanted: str, order: str) -> list[RunMetrics]:
    """The metrics of the runs that `words` name, sorted by best, name or started. A damaged run gets a warning."""
    results = []
    for run in _gather_runs(words, home):
        try:
            results.append(metrics_of(run, wanted))
        except RunRecordError as error:
            warn(str(error))
    if not results:
        raise UserError("None of these runs can be read, for the reasons above.")
    _check_metric(wanted, results)
    if order == "best":
        return ranked(results)
    if order == "name":
        return sorted(results, key=lambda one: (one.run.name, one.run.folder))
    return sorted(results, key=lambda one: [launch.started for launch in one.run.launches])


def metrics_of(run: RunRecord, wanted: str = "") -> RunMetrics:
    """Reads a run by the metric that chose its best checkpoint, unless another is wanted, as `[max:]cost[index]`."""
    measured = run.metrics()
    measured_on = run.best.measured_on if run.best else "test"
    train, held_out, tests = ([m for m in measured if m.kind == kind] for kind in ("train", measured_on, "test"))
    if run.best and not wanted:
        metric, higher = run.best.metric, run.best.higher_is_better
    else:
        metric = _full_name(wanted.removeprefix("max:"), held_out)
        higher = wanted.startswith("max:") or metric in SCORES + PIXEL_SCORES
    scored = [m for m in held_out if math.isfinite(m.values.get(metric, math.nan))]
    if position := position_for_use(run.folder):
        best = _last_at(position, scored)
    else:  # only the records are left
        comparable = [m for m in scored if _is_whole(run, m)] or scored
        best = (max if higher else min)(comparable, key=lambda m: m.values[metric], default=None)
    test = best and _last_at((best.epoch, best.batchnum), tests)

    def curve(measurements: Sequence[Measurement]) -> Curve:
        return [(_epochs(run, m), m.values[metric]) for m in measurements if metric in m.values]

    return RunMetrics(
        run,
        metric,
        measured_on,
        higher,
        curve(train),
        curve(held_out),
        epochs=_epochs(run, measured[-1]) if measured else 0.0,
        seconds=measured[-1].seconds if measured else 0.0,
        best=best.values[metric] if best else None,
        best_epoch=_epochs(run, best) if best else None,
        test_at_best=test.values.get(metric) if test and _is_whole(run, test) else None,
        flaw=_flaw(run, best, train) if best else "",
    )


def _last_at(position: tuple[int, ...], measurements: Sequence[Measurement]) -> Measurement | None:
    return next((m for m in reversed(measurements) if (m.epoch, m.batchnum) == position), None)


def _is_whole(run: RunRecord, measurement: Measurement) -> bool:
    if measurement.whole_range is not None:
        return measurement.whole_range
    return measurement.kind != "test" or not run.options.get("test-one") or len(_batches(run, "test")) <= 1


def _flaw(run: RunRecord, best: Measurement, train: Sequence[Measurement]) -> str:
    # The options are the latest launch's, and an earlier one may have trained on other batches.
    earlier = {m.batchnum for m in train if (m.epoch, m.batchnum) <= (best.epoch, best.batchnum)}
    measured, trained = _batches(run, best.kind), _batches(run, "train")
    overlaps = max(measured.start, trained.start) < min(measured.stop, trained.stop)
    has_files = any(launch.data_fingerprint for launch in run.launches)  # or one number can mean two batches
    if best.trained_on or (has_files and (overlaps or any(number in measured for number in earlier))):
        return "trained on"
    return "" if _is_whole(run, best) else "one batch"


def _batches(run: RunRecord, kind: str) -> range:
    first, _, last = str(run.options.get(f"{kind}-range")).partition("-")
    last = last or first
    return range(int(first), int(last) + 1) if first.isdecimal() and last.isdecimal() else range(0)


def _full_name(name: str, held_out: Sequence[Measurement]) -> str:
    """Completes a metric's name as training does: none is the first cost, and a bare cost its error rate if any."""
    known = held_out[-1].values if held_out else {}
    name = name or next(iter(known), "").removesuffix("[0]")
    return next((full for full in (name, f"{name}[1]", f"{name}[0]") if full in known), "")


def _epochs(run: RunRecord, measurement: Measurement) -> float:
    batches = _batches(run, "train")
    if measurement.batchnum not in batches:  # the range was changed on a resume
        return measurement.epoch
    return measurement.epoch - 1 + (batches.index(measurement.batchnum) + 1) / len(batches)


def ranked(results: Sequence[RunMetrics]) -> list[RunMetrics]:
    """Sorts the best first, among those that share a metric. Runs with a flawed value, or none, come last."""

    def rank(one: RunMetrics) -> tuple[bool, bool, str, float]:
        loss = (one.best or 0.0) * (-1 if one.higher_is_better else 1)
        return one.best is None, bool(one.flaw), one.title, loss

    return sorted(results, key=rank)


def _check_metric(wanted: str, results: Sequence[RunMetrics]) -> None:
    if wanted and not any(one.metric for one in results):
        known = {name: None for one in results for test in one.run.metrics("test")[-1:] for name in test.values}
        cure = f"Give one of: {', '.join(map(repr, known))}" if known else "None of them has been tested yet."
        raise UserError(f"--metric {wanted}: none of these runs reports it. {cure}")


def find_one_run(word: str, home: Path) -> RunRecord:
    runs = _gather_runs([word], home)
    if len(runs) > 1:
        runs = [run for run in runs if run.folder == expand_home(word)] or runs
    if len(runs) > 1:
        raise UserError(f"{word!r} stands for {len(runs)} runs. Give one's folder or id; see `gpumodel runs`.")
    return runs[0]


def _gather_runs(words: Sequence[str], home: Path) -> list[RunRecord]:
    """Finds runs. A word is a folder, which stands for all runs in it, or the id, name or folder of runs in `home`."""
    runs = [run for word in words for run in _matches(word, home)] if words else _runs_under(home)
    if not runs:
        raise UserError(f"There is no run under {home}. Name the folder that holds your runs.")
    return list({run.folder.resolve(): run for run in runs}.values())


def _matches(word: str, home: Path) -> list[RunRecord]:
    in_folder = _runs_under(Path(word)) or _runs_under(home / word)
    if runs := in_folder or [run for run in _runs_under(home) if word in (run.id, run.name)]:
        return runs
    raise UserError(
        f"{word!r} is no folder with runs, nor the id or name of a run under {home}. Name a folder, or give --in."
    )


def _runs_under(folder: Path) -> list[RunRecord]:
    if not os.path.isdir(os.path.expanduser(folder)):  # noqa: PTH111, PTH112 (Path's raise on some names)
        return []
    return find_runs([folder], on_error=lambda error: warn(str(error)))
