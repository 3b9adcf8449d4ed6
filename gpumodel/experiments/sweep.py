"""A search over options and cfg values: plans its trials, trains those that have not ended, and ranks them."""

import filecmp
import json
import os
import secrets
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path

from gpumodel.checkpoint import RunFolder
from gpumodel.engine.device import count_gpus
from gpumodel.errors import UserError, write_through
from gpumodel.experiments.command import MODES, defining_options, has_checkpoint, reading_record
from gpumodel.experiments.metrics import RunMetrics, metrics_of, ranked
from gpumodel.experiments.pool import Ending, Job, run_jobs
from gpumodel.experiments.search_space import Axis, Point, choose_points, point_words
from gpumodel.experiments.sheet import SETTING, Cell, result_cells, sheet_of
from gpumodel.model import ConvNet
from gpumodel.net.pinning import pinning
from gpumodel.observers.run_record import SOURCES_FOLDER
from gpumodel.options import OptionException, OptionsParser
from gpumodel.options.parser import read_words, spellings
from gpumodel.runs import RunRecordError, read_run
from gpumodel.text import one_line
from providers.atomic import writing
from providers.cores import usable_cores
from providers.outputs import OutputPath

RECORD_FILE = "sweep.json"
VERSION = 1
CPU = "cpu"
MAX_DEVICES = 128
LOG_FOLDER = "logs"
REFUSED = (*MODES, "save_file_override", "save_path")
NEVER_VARIED = ("run_name", "device", "gpu", "ranks", "threads")
TRIAL_DEFAULTS = {"keep_best": 1, "test_one": 0}  # even where --load-file would hand down other values
# A checkout need not be installed, and a trial must run the same gpumodel as its sweep.
TRAIN = f"import sys; sys.path[0] = {str(Path(__file__).parents[2])!r}; import gpumodel.__main__"


class TrialState(str, Enum):
    WAITING = "waiting"  # or stopped on the way
    DONE = "done"
    FAILED = "failed"
    OUT_OF_TIME = "out of time"


@dataclass
class Trial:
    number: int
    point: Point
    state: TrialState = TrialState.WAITING
    reason: str = ""

    @property
    def name(self) -> str:
        return f"trial-{self.number:03}"

    def __str__(self) -> str:
        values = " ".join(f"{name}={shlex.quote(value)}" for name, value in self.point.items())
        return one_line(f"{self.name} ({values})", sys.maxsize)


@dataclass
class SweepRecord:
    """`sweep.json`: the options that all trials share, and how each trial has ended."""

    options: dict[str, str]
    seed: int
    trials: list[Trial] = field(default_factory=list)

    def trial_at(self, point: Point) -> Trial:
        """Finds or adds a point's trial, so that it keeps its number when the search is extended."""
        for trial in self.trials:
            if trial.point == point:
                return trial
        self.trials.append(Trial(len(self.trials) + 1, point))
        return self.trials[-1]

    def save(self, folder: Path) -> None:
        with writing(folder / RECORD_FILE) as file:
            file.write(json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> "SweepRecord":
        with reading_record(folder / RECORD_FILE, VERSION) as stored:
            trials = [
                Trial(int(trial["number"]), dict(trial["point"]), TrialState(trial["state"]), str(trial["reason"]))
                for trial in stored["trials"]
            ]
            return cls(dict(stored["options"]), int(stored["seed"]), trials)


def device_words(names: Sequence[str], op: OptionsParser) -> list[list[str]]:
    """For each of `names`, a GPU's number or `cpu`, the options that send a run there. Without names, `op` decides."""
    threads = op.get_value("threads")
    if not names:
        is_one_place = op.get_value("device") == CPU or (op.get_value("ranks") or 1) > 1
        gpus = [] if is_one_place else op.get_value("gpu") or range(count_gpus())
        return [[f"--gpu={gpu}"] for gpu in gpus] or [[]]
    if len(names) > MAX_DEVICES:
        raise UserError(f"--devices names {len(names)} devices, and the limit is {MAX_DEVICES}.")
    for name in names:
        if name != CPU and not name.isdecimal():
            raise UserError(f"--devices: {name!r} is neither cpu nor a GPU's number. Write 0,1 or cpu,cpu, say.")
    processes = max(names.count(CPU), 1) * (op.get_value("ranks") or 1)
    share = threads or max(usable_cores() // processes, 1)
    on_cpu = ["--device=cpu", f"--threads={share}"]
    return [on_cpu if name == CPU else ["--device=cuda", f"--gpu={name}"] for name in names]


def _trial_metrics(folder: Path, trial: Trial) -> RunMetrics | None:
    """Reads a trial's metrics. One that failed before it had a run folder has none."""
    try:
        return metrics_of(read_run(folder / trial.name))
    except RunRecordError:
        return None


class ProgressBar:
    """The bar of a running sweep, and a line for each trial that ends."""

    def __init__(self, folder: Path, trials: Sequence[Trial], devices: int) -> None:
        from tqdm import tqdm

        self._folder = folder
        ended = sum(trial.state is not TrialState.WAITING for trial in trials)
        plan = f"{len(trials)} trials in {folder}, {len(trials) - ended} still to run, {devices} at a time\n"
        write_through(sys.stdout, plan)
        self._bar = tqdm(total=len(trials), initial=ended, unit="trial", disable=None, leave=False)

    def tick(self, running: Sequence[Job]) -> None:
        self._bar.set_postfix_str(f"running {', '.join(str(job.number) for job in running)}")

    def ended(self, trial: Trial) -> None:
        metrics = _trial_metrics(self._folder, trial) if trial.state is TrialState.DONE else None
        result = f"{metrics.title} = {metrics.best:.5g}" if metrics and metrics.best is not None else trial.state.value
        self._bar.clear()
        write_through(sys.stdout, f"{trial}: {one_line(result, sys.maxsize)}\n")
        self._bar.update()

    def close(self) -> None:
        self._bar.close()


class Search:
    """A sweep in its folder. `words` are the options of the training command that all trials share."""

    def __init__(self, folder: Path, words: Sequence[str], axes: Sequence[Axis], random_trials: int | None) -> None:
        self.folder = folder
        self._words = list(words)
        self._axes = axes
        self._random_trials = random_trials

    def run(self, devices: Sequence[str], time_limit: float, retry: bool) -> list[Trial]:
        """Trains the trials that no earlier call has ended, and returns all trials of the search."""
        with closing(RunFolder(self.folder)), pinning(self.folder, self._is_trained_with):  # the first for its lock
            shared = _given_options(self._words)
            record = self._open_record(shared)
            points = choose_points(self._axes, self._random_trials, record.seed)
            known = len(record.trials)
            trials = [record.trial_at(point) for point in points]
            self._check_room(record.trials[known:], shared)
            jobs = {trial.number: self._job(trial, shared, record.seed) for trial in trials}
            places = device_words(devices, shared)
            for trial in trials:
                if retry and trial.state is not TrialState.DONE:
                    trial.state, trial.reason = TrialState.WAITING, ""
            record.save(self.folder)
            (self.folder / LOG_FOLDER).mkdir(exist_ok=True)

            by_number = {trial.number: trial for trial in trials}
            waiting = [jobs[trial.number] for trial in trials if trial.state is TrialState.WAITING]
            with closing(ProgressBar(self.folder, trials, len(places))) as progress:

                def note(ending: Ending) -> None:
                    trial = by_number[ending.job.number]
                    trial.state, trial.reason = _outcome(ending, time_limit)
                    record.save(self.folder)
                    progress.ended(trial)

                run_jobs(waiting, places, note, progress.tick, limit=time_limit)
        return trials

    def result_lines(self, trials: Sequence[Trial]) -> Iterator[str]:
        """Lists the trials from the best down, and says why some failed."""
        by_folder = {self.folder / trial.name: trial for trial in trials}
        found = [_trial_metrics(self.folder, trial) for trial in trials if trial.state is not TrialState.FAILED]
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
            yield f"To see the curves: gpumodel runs compare {shlex.quote(str(self.folder))} --out report.html"

        if failed := [trial for trial in trials if trial.state is not TrialState.DONE]:
            cure = "To go on with them, add --retry to the same command."
            yield f"\n{len(failed)} of {len(trials)} trials failed. {cure}"
            for trial in failed:
                yield f"  {trial}: {one_line(trial.reason, sys.maxsize)}\n    Log: {self._log_of(trial)}"

    def _log_of(self, trial: Trial) -> Path:
        return self.folder / LOG_FOLDER / f"{trial.name}.log"

    def _is_trained_with(self, cfg_file: Path) -> bool:
        """Whether a trial has a checkpoint and names a file like this among its sources."""
        runs = (run for run in self.folder.glob("trial-*") if has_checkpoint(run))
        sources = (source for run in runs for source in run.glob(f"{SOURCES_FOLDER}/*/*") if source.is_file())
        return any(filecmp.cmp(source, cfg_file, shallow=False) for source in sources)

    def _check_room(self, new_trials: Sequence[Trial], shared: OptionsParser) -> None:
        is_ours = (self.folder / RECORD_FILE).exists()
        for trial in new_trials:
            run, log = self.folder / trial.name, self._log_of(trial)
            if has_checkpoint(run):
                raise UserError(f"{run} holds a run that is not of this sweep. Move it, or use another --out.")
            if not is_ours:
                OutputPath(log, "gpumodel sweep", force=bool(shared.get_value("force_replace")))

    def _open_record(self, shared: OptionsParser) -> SweepRecord:
        options = defining_options(shared)
        record = SweepRecord.read(self.folder) if (self.folder / RECORD_FILE).exists() else None
        if record and record.options == options:
            return record
        if record and any(has_checkpoint(self.folder / trial.name) for trial in record.trials):
            name = next(name for name in options | record.options if options.get(name) != record.options.get(name))
            raise UserError(
                f"The sweep in {self.folder} began with {name} {record.options.get(name, 'left out')}, and now it is "
                f"{options.get(name, 'left out')}. Give the same options to go on with it, or use another --out."
            )
        seed = shared.get_value("seed")
        return SweepRecord(options, secrets.randbelow(2**31) if seed is None else seed)

    def _job(self, trial: Trial, shared: OptionsParser, seed: int) -> Job:
        """Makes a trial's command. A wrong option is refused here, before anything is trained."""
        varied = _given_options(point_words(trial.point))
        for option in (varied.options[name] for name in NEVER_VARIED):
            if option.value_given:
                raise UserError(f"--vary cannot take {option.letter}, which the sweep itself gives to each trial.")
        name = f"{shared.get_value('run_name') or self.folder.resolve().name}-{trial.number}"
        words = [*self._words, *point_words(trial.point), f"--name={name}", f"--save-file={self.folder / trial.name}"]
        op = ConvNet.get_options_parser()
        op.parse(argv=words)
        if op.get_value("seed") is None and not op.get_value("load_file") and "CONVNET_RANDOM_SEED" not in os.environ:
            words.append(f"--seed={seed}")  # so that trials differ only in what is varied
        for name, value in TRIAL_DEFAULTS.items():
            if not op.options[name].value_given:
                words.append(f"{op.options[name].prefixed_letter}={value}")
        return Job(trial.number, [sys.executable, "-c", TRAIN, "train", *words], self._log_of(trial))


def _given_options(words: Sequence[str]) -> OptionsParser:
    """Reads options without asking for the required ones, which may be among those that are varied."""
    op = ConvNet.get_options_parser()
    given = list(read_words(words, spellings(op.options.values())))
    for option, _ in given:
        if option.name in REFUSED:
            raise OptionException(f"gpumodel sweep takes no {option.prefixed_letter}. Leave it out.")
    op.give(given)
    return op


def _outcome(ending: Ending, time_limit: float) -> tuple[TrialState, str]:
    if ending.status == 0:
        return TrialState.DONE, ""
    if ending.out_of_time:
        return TrialState.OUT_OF_TIME, f"It passed the limit of {time_limit:g} s."
    if ending.status < 0:
        return TrialState.FAILED, f"It died of signal {-ending.status} ({signal.strsignal(-ending.status)})."
    if ending.trouble:
        return TrialState.FAILED, ending.trouble
    lines = ending.job.log.read_text(errors="replace").strip().splitlines()
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    return TrialState.FAILED, (errors or lines or [f"It ended with status {ending.status}."])[-1]
