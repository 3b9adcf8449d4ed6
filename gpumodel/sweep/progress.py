"""The bar of a running sweep, and a line for each trial that ends."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from gpumodel.compare import Figures, figures_of
from gpumodel.driver.process import write_through
from gpumodel.runs import RunRecordError, read_run
from gpumodel.sweep.pool import Job
from gpumodel.sweep.record import State, Trial
from gpumodel.text import one_line


def trial_figures(folder: Path, trial: Trial) -> Figures | None:
    """None for a trial that failed before it had a run folder."""
    try:
        return figures_of(read_run(folder / trial.name))
    except RunRecordError:
        return None


def describe(trial: Trial) -> str:
    values = " ".join(f"{name}={shlex.quote(value)}" for name, value in trial.point.items())
    return one_line(f"{trial.name} ({values})", sys.maxsize)


class Progress:
    def __init__(self, folder: Path, trials: Sequence[Trial], devices: int) -> None:
        from tqdm import tqdm

        self._folder = folder
        ended = sum(trial.state is not State.WAITING for trial in trials)
        plan = f"{len(trials)} trials in {folder}, {len(trials) - ended} still to run, {devices} at a time\n"
        write_through(sys.stdout, plan)
        self._bar = tqdm(total=len(trials), initial=ended, unit="trial", disable=None, leave=False)

    def tick(self, running: Sequence[Job]) -> None:
        self._bar.set_postfix_str(f"running {', '.join(str(job.number) for job in running)}")

    def ended(self, trial: Trial) -> None:
        figures = trial_figures(self._folder, trial) if trial.state is State.DONE else None
        result = f"{figures.title} = {figures.best:.5g}" if figures and figures.best is not None else trial.state.value
        self._bar.clear()
        write_through(sys.stdout, f"{describe(trial)}: {one_line(result, sys.maxsize)}\n")
        self._bar.update()

    def close(self) -> None:
        self._bar.close()
