"""Plans a sweep's trials, and trains those that have not ended yet."""

import filecmp
import os
import secrets
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from gpumodel.checkpoint import RunFolder, checkpoint_files
from gpumodel.model import ConvNet
from gpumodel.net.pinning import pinning
from gpumodel.observers.provenance import SOURCES_FOLDER
from gpumodel.options import OptionException, OptionsParser
from gpumodel.options.command_line import read_words, spellings
from gpumodel.study.training import MODES
from gpumodel.sweep.devices import device_words
from gpumodel.sweep.errors import SweepError
from gpumodel.sweep.pool import Ending, Job, run_jobs
from gpumodel.sweep.progress import Progress
from gpumodel.sweep.record import RECORD_FILE, Record, State, Trial, load_record
from gpumodel.sweep.space import Axis, choose_points, point_words
from providers.outputs import OutputPath

LOG_FOLDER = "logs"
REFUSED = (*MODES, "save_file_override", "save_path")
NEVER_VARIED = ("run_name", "device", "gpu", "ranks", "threads")
TRIAL_DEFAULTS = {"keep_best": 1, "test_one": 0}  # even where --load-file would hand down other values
# A checkout need not be installed, and a trial must run the same gpumodel as its sweep.
TRAIN = f"import sys; sys.path[0] = {str(Path(__file__).parents[2])!r}; import gpumodel.__main__"


class Search:
    """`words` are the options of the training command that all trials share."""

    def __init__(self, folder: Path, words: Sequence[str], axes: Sequence[Axis], random_trials: int | None) -> None:
        self.folder = folder
        self._words = list(words)
        self._axes = axes
        self._random_trials = random_trials

    def run(self, devices: Sequence[str], time_limit: float, retry: bool) -> list[Trial]:
        """Goes on from where an earlier call stopped. Gives all trials of the search."""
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
                if retry and trial.state is not State.DONE:
                    trial.state, trial.reason = State.WAITING, ""
            record.save(self.folder)
            (self.folder / LOG_FOLDER).mkdir(exist_ok=True)

            by_number = {trial.number: trial for trial in trials}
            waiting = [jobs[trial.number] for trial in trials if trial.state is State.WAITING]
            with closing(Progress(self.folder, trials, len(places))) as progress:

                def note(ending: Ending) -> None:
                    trial = by_number[ending.job.number]
                    trial.state, trial.reason = _outcome(ending, time_limit)
                    record.save(self.folder)
                    progress.ended(trial)

                run_jobs(waiting, places, note, progress.tick, limit=time_limit)
        return trials

    def log_of(self, trial: Trial) -> Path:
        return self.folder / LOG_FOLDER / f"{trial.name}.log"

    def _is_trained_with(self, cfg_file: Path) -> bool:
        """Whether a trial has a checkpoint and names a file like this among its sources."""
        runs = (run for run in self.folder.glob("trial-*") if run.is_dir() and checkpoint_files(run))
        sources = (source for run in runs for source in run.glob(f"{SOURCES_FOLDER}/*/*") if source.is_file())
        return any(filecmp.cmp(source, cfg_file, shallow=False) for source in sources)

    def _check_room(self, new_trials: Sequence[Trial], shared: OptionsParser) -> None:
        is_ours = (self.folder / RECORD_FILE).exists()
        for trial in new_trials:
            run, log = self.folder / trial.name, self.log_of(trial)
            if run.is_dir() and checkpoint_files(run):
                raise SweepError(f"{run} holds a run that is not of this sweep. Move it, or use another --out.")
            if not is_ours:
                OutputPath(log, "gpumodel sweep", force=bool(shared.get_value("force_replace")))

    def _open_record(self, shared: OptionsParser) -> Record:
        kept = [option for option in shared.options.values() if option.save or option.name == "load_file"]
        options = {option.prefixed_letter: option.get_str_value() for option in kept if option.value_given}
        record = load_record(self.folder)
        if record and record.options == options:
            return record
        folders = [self.folder / trial.name for trial in record.trials] if record else []
        if record and any(map(checkpoint_files, filter(Path.is_dir, folders))):
            name = next(name for name in options | record.options if options.get(name) != record.options.get(name))
            raise SweepError(
                f"The sweep in {self.folder} began with {name} {record.options.get(name, 'left out')}, and now it is "
                f"{options.get(name, 'left out')}. Give the same options to go on with it, or use another --out."
            )
        seed = shared.get_value("seed")
        return Record(options, secrets.randbelow(2**31) if seed is None else seed)

    def _job(self, trial: Trial, shared: OptionsParser, seed: int) -> Job:
        """A wrong option is refused here, before anything is trained."""
        varied = _given_options(point_words(trial.point))
        for option in (varied.options[name] for name in NEVER_VARIED):
            if option.value_given:
                raise SweepError(f"--vary cannot take {option.letter}, which the sweep itself gives to each trial.")
        name = f"{shared.get_value('run_name') or self.folder.resolve().name}-{trial.number}"
        words = [*self._words, *point_words(trial.point), f"--name={name}", f"--save-file={self.folder / trial.name}"]
        op = ConvNet.get_options_parser()
        op.parse(argv=words)
        if op.get_value("seed") is None and not op.get_value("load_file") and "CONVNET_RANDOM_SEED" not in os.environ:
            words.append(f"--seed={seed}")  # so that trials differ only in what is varied
        for name, value in TRIAL_DEFAULTS.items():
            if not op.options[name].value_given:
                words.append(f"{op.options[name].prefixed_letter}={value}")
        return Job(trial.number, [sys.executable, "-c", TRAIN, "train", *words], self.log_of(trial))


def _given_options(words: Sequence[str]) -> OptionsParser:
    """Unlike `parse`, it asks for no required option, since that may be among the varied ones."""
    op = ConvNet.get_options_parser()
    for option, text in read_words(words, spellings(op.options.values())):
        if option.name in REFUSED:
            raise OptionException(f"gpumodel sweep takes no {option.prefixed_letter}. Leave it out.")
        earlier = option.value
        option.set_value(text)
        if isinstance(earlier, dict):
            option.value = earlier | option.value
    return op


def _outcome(ending: Ending, time_limit: float) -> tuple[State, str]:
    if ending.status == 0:
        return State.DONE, ""
    if ending.out_of_time:
        return State.OUT_OF_TIME, f"It passed the limit of {time_limit:g} s."
    if ending.status < 0:
        return State.FAILED, f"It died of signal {-ending.status} ({signal.strsignal(-ending.status)})."
    if ending.trouble:
        return State.FAILED, ending.trouble
    lines = ending.job.log.read_text(errors="replace").strip().splitlines()
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    return State.FAILED, (errors or lines or [f"It ended with status {ending.status}."])[-1]
