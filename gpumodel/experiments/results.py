"""What a sweep found: its trials from the best down, and why some failed."""

import shlex
import sys
from collections.abc import Iterator, Sequence

from gpumodel.experiments.metrics import ranked
from gpumodel.experiments.search_space import point_words
from gpumodel.experiments.sheet import SETTING, Cell, result_cells, sheet_of
from gpumodel.experiments.sweep import Search, Trial, TrialState, describe, trial_metrics
from gpumodel.text import one_line


def result_lines(search: Search, trials: Sequence[Trial]) -> Iterator[str]:
    by_folder = {search.folder / trial.name: trial for trial in trials}
    found = [trial_metrics(search.folder, trial) for trial in trials if trial.state is not TrialState.FAILED]
    scored = ranked([one for one in found if one and one.best is not None])
    rows: list[dict[str, Cell]] = []
    for one in scored:
        trial = by_folder[one.run.folder]
        status = one.run.status if trial.state is TrialState.DONE else trial.state.value
        values = {name + SETTING: value for name, value in trial.point.items()}
        rows.append({"trial": trial.name, **values, "status": status, **result_cells(one)})
    if rows:
        yield f"\n{sheet_of(rows).as_table()}\n"
        best = shlex.join(point_words(by_folder[scored[0].run.folder].point))
        yield one_line(f"The best is {scored[0].run.folder}, with {best}", sys.maxsize)
        yield f"To see the curves: gpumodel runs compare {shlex.quote(str(search.folder))} --out report.html"

    if failed := [trial for trial in trials if trial.state is not TrialState.DONE]:
        yield f"\n{len(failed)} of {len(trials)} trials failed. To go on with them, add --retry to the same command."
        for trial in failed:
            yield f"  {describe(trial)}: {one_line(trial.reason, sys.maxsize)}\n    Log: {search.log_of(trial)}"
