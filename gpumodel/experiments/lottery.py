"""The search for lottery tickets, after Frankle and Carbin (2019): train, prune, rewind, and train again."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from gpumodel.checkpoint import Checkpoint, RunFolder, load_checkpoint, load_for_use
from gpumodel.errors import UserError
from gpumodel.experiments.command import Command, Warnings, defining_options, has_checkpoint, reading_record
from gpumodel.experiments.pruning import Cut, Scope, current_masks, prunable, prune_model, tally
from gpumodel.inference import TrainedNet
from gpumodel.model import ConvNet
from gpumodel.net.pinning import pinning
from gpumodel.observers import Observer, events
from gpumodel.options import OptionsParser
from gpumodel.ranks import parse_among_ranks
from gpumodel.runs.progress import error_rate
from gpumodel.text import table
from providers.atomic import writing
from providers.folder import as_ranges, batch_path
from providers.outputs import OutputPath
from providers.paths import expand_home

VERSION = 1
RECORD_FILE = "lottery.json"
TABLE_FILE = "results.csv"
REWIND_FOLDER = "rewind"


@dataclass(frozen=True)
class Round:
    sparsity: float
    kept: int
    error: float


@dataclass
class LotteryRecord:
    """`lottery.json`: what a search has done so far."""

    folder: Path
    settings: dict[str, str]  # by option
    started: list[float]  # the sparsity asked of each round that has begun
    rounds: list[Round]  # those that are over

    @classmethod
    def open(cls, folder: Path, settings: dict[str, str], sparsities: Sequence[float]) -> "LotteryRecord":
        """Reads the folder's record, and refuses that of another search. A new folder gets an empty one."""
        if not (folder / RECORD_FILE).exists():
            if any(not entry.name.startswith(".") for entry in folder.iterdir()):
                raise UserError(f"{folder} is not empty, and holds no {RECORD_FILE}. Choose a new folder for --out.")
            return cls(folder, settings, [], [])
        record = cls._read(folder)
        cure = "Give the same options as then, or a new folder for --out."
        for option in sorted(settings.keys() | record.settings.keys()):
            if settings.get(option) != (earlier := record.settings.get(option)):
                was = f"with {option} {earlier}" if earlier else f"without {option}"
                raise UserError(f"The search in {folder} was started {was}. {cure}")
        for number, (asked, wanted) in enumerate(zip(record.started, sparsities, strict=False)):
            if not math.isclose(asked, wanted):
                raise UserError(f"Round {number} in {folder} has sparsity {asked:g}, not {wanted:g}. {cure}")
        return record

    @classmethod
    def _read(cls, folder: Path) -> "LotteryRecord":
        with reading_record(folder / RECORD_FILE, VERSION) as stored:
            rounds = [Round(float(x["sparsity"]), int(x["kept"]), float(x["error"])) for x in stored["rounds"]]
            return cls(folder, dict(stored["settings"]), list(map(float, stored["started"])), rounds)

    def start(self, sparsity: float) -> None:
        self.started[len(self.rounds) :] = [sparsity]
        self.save()

    def finish(self, result: Round) -> None:
        self.rounds.append(result)
        self.save()

    def save(self) -> None:
        rounds = [asdict(result) for result in self.rounds]
        stored = {"version": VERSION, "settings": self.settings, "started": self.started, "rounds": rounds}
        with writing(self.folder / RECORD_FILE) as file:
            file.write(json.dumps(stored, indent=2).encode())
        with writing(self.folder / TABLE_FILE) as file:
            file.write(self._csv())

    def check_table(self, force: bool) -> None:
        """Refuses to replace a table that was edited. The record shows what was written, on any machine."""
        path = self.folder / TABLE_FILE
        if not (path.is_file() and self._csv().startswith(path.read_bytes())):
            OutputPath(path, "gpumodel lottery", force=force)

    def _csv(self) -> bytes:
        lines = [f"{number},{x.sparsity:.6f},{x.kept},{x.error:.6g}\n" for number, x in enumerate(self.rounds)]
        return "".join(["round,sparsity,kept,test_error\n", *lines]).encode()

    def table(self) -> str:
        dense = self.rounds[0].error
        rows = [
            (str(number), f"{x.sparsity:.1%}", f"{x.kept:,}", f"{x.error:.4f}", f"{x.error - dense:+.4f}")
            for number, x in enumerate(self.rounds)
        ]
        return table([("round", "sparsity", "kept", "test error", "against round 0"), *rows])


def even_steps(sparsity: float, rounds: int) -> list[float]:
    """The sparsities of rounds that each prune the same share of what is left."""
    return [1 - (1 - sparsity) ** (done / rounds) for done in range(1, rounds)] + [sparsity]


class Lottery:
    """A search in its folder. Round 0 is the dense net."""

    def __init__(self, folder: Path, command: Command, scope: Scope, layers: Sequence[str], rewind: int) -> None:
        self.folder = folder
        self._command = command
        self._scope = scope
        self._layers = list(layers)
        self._rewind = rewind

    def run(self, sparsities: Sequence[float]) -> LotteryRecord:
        """Trains the rounds that no earlier call has finished."""
        op = ConvNet.get_options_parser()
        parse_among_ranks(op, self._command.training_words)  # here, or the launcher would hold the lock
        with closing(RunFolder(self.folder)), pinning(self.folder, self._has_begun):  # the first for its lock
            record = LotteryRecord.open(self.folder, self._settings(op), [0.0, *sparsities])
            record.check_table(force=bool(op.get_value("force_replace")))
            if not has_checkpoint(self._round_folder(0)):
                self._save_rewind_point(record)
            for number, sparsity in list(enumerate([0.0, *sparsities]))[len(record.rounds) :]:
                print(f"\nRound {number} of {len(sparsities)}: sparsity {sparsity:.1%}", flush=True)
                record.start(sparsity)
                self._train(number, sparsity)
                record.finish(self._result(number))
        return record

    def _has_begun(self, _cfg_file: Path) -> bool:
        """Whether there is a checkpoint. All rounds start from it, so every cfg file is fixed from then on."""
        return has_checkpoint(self.folder / REWIND_FOLDER) or has_checkpoint(self._round_folder(0))

    def _settings(self, op: OptionsParser) -> dict[str, str]:
        """The settings that all rounds must share."""
        given = defining_options(op)
        given.pop("--max-time", None)
        return given | {"--scope": self._scope, "--layers": ",".join(self._layers), "--rewind": str(self._rewind)}

    def _round_folder(self, number: int) -> Path:
        return self.folder / f"round-{number}"

    def _options(self, folder: Path, origin: Path | None = None) -> tuple[OptionsParser, Checkpoint | None]:
        source = folder if has_checkpoint(folder) else origin
        loading = [f"--load-file={source}"] if source else []
        return self._command.options(f"--save-file={folder}", *loading)

    def _save_rewind_point(self, record: LotteryRecord) -> None:
        """Trains to the end of the epoch that every round is rewound to, on the schedule of the whole run."""
        folder = self.folder / REWIND_FOLDER
        model = ConvNet(*self._options(folder))
        reached = max(self._rewind, model.next_position.epoch - 1)
        if reached >= model.num_epochs:
            raise UserError(
                f"The rounds would start after epoch {reached}, and --epochs is {model.num_epochs}. "
                "Give a larger --epochs, or rewind to an earlier point."
            )
        prunable(model.net, self._layers)  # a wrong name is refused before anything is written
        _require_held_out_tests(model)
        record.save()
        model.force_save = int(not has_checkpoint(folder))  # there may be nothing to train
        _run_to_end(model, self._rewind)

    def _train(self, number: int, sparsity: float) -> None:
        folder, masks = self._round_folder(number), {}
        if number and not has_checkpoint(folder):
            trained = TrainedNet(load_checkpoint(self._round_folder(number - 1)))
            masks = Cut(sparsity, self._scope, self._layers).masks(trained.net, trained.layers)
        op, checkpoint = self._options(folder, self.folder / REWIND_FOLDER)
        _run_to_end(ConvNet(op, checkpoint, prepare=partial(prune_model, masks)))

    def _result(self, number: int) -> Round:
        op, checkpoint = self._command.options(f"--load-file={load_for_use(self._round_folder(number)).path}")
        op.set_value("test_only", "1")
        op.set_value("force_save", "0")
        tester = ConvNet(op, checkpoint, observers=lambda model: [Warnings(model)])
        tester.run()
        count = tally(*current_masks(tester.layers, prunable(tester.net, self._layers)).values())
        return Round(count.sparsity, count.kept, error_rate(tester.test_outputs[-1]))


def _require_held_out_tests(model: ConvNet) -> None:
    """Refuses test batches that are trained on. Without batch files, one number can mean two batches."""
    shared = sorted(set(model.train_batch_range) & set(model.test_batch_range))
    if shared and batch_path(expand_home(model.data_path or ""), shared[0]).exists():
        raise UserError(
            f"--train-range and --test-range overlap in data_batch_{as_ranges(shared)}, so the rounds would be "
            "compared on cases that they have trained on. Give ranges that share no batch."
        )


def _run_to_end(model: ConvNet, last_epoch: float = math.inf) -> None:
    """Trains one run of the search. One that has run out of patience is complete; one out of time is not."""
    end = _RunEnd(model, last_epoch)
    model.observers.append(end)
    model.resume_program = []  # the search is resumed as a whole
    model.run()
    if end.status not in ("finished", "stopped early"):
        raise UserError(f"{model.save_file} has stopped before its end. Give the same command again to go on.")


class _RunEnd(Observer):
    """Ends a run after `last_epoch`, which leaves its schedules as they are, and notes how it has ended."""

    model: ConvNet

    def __init__(self, model: ConvNet, last_epoch: float) -> None:
        super().__init__(model)
        self._last_epoch = last_epoch
        self.status = ""

    def __enter__(self) -> None:
        self._end_if_due()

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.BatchFinished):
            self._end_if_due()
        elif isinstance(event, events.TrainingEnded):
            self.status = event.status

    def _end_if_due(self) -> None:
        if (epoch := self.model.next_position.epoch) > self._last_epoch:
            self.model.end_training("finished", f"Every round will start from here, with epoch {epoch}.")
