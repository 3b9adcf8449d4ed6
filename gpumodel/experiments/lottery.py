"""The search for lottery tickets, after Frankle and Carbin (2019): train, prune, rewind, and train again."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gpumodel.checkpoint import Checkpoint, RunFolder, load_checkpoint, load_for_use
from gpumodel.errors import UserError
from gpumodel.experiments.command import Command, defining_options, has_checkpoint, reading_record
from gpumodel.experiments.pruning import Cut, MaskedNet, Masks, Scope, current_masks, prunable, tally
from gpumodel.experiments.quiet import QuietNet
from gpumodel.model import ConvNet
from gpumodel.model.stored import stored_net
from gpumodel.net.pinning import pinning
from gpumodel.observers import events
from gpumodel.options import OptionsParser
from gpumodel.ranks import parse_among_ranks
from gpumodel.runs.progress import error_rate
from gpumodel.text import table
from providers.atomic import writing
from providers.outputs import OutputPath

VERSION = 1
RECORD_FILE = "lottery.json"
TABLE_FILE = "results.csv"


@dataclass(frozen=True)
class Round:
    sparsity: float
    kept: int
    error: float


@dataclass
class LotteryRecord:
    folder: Path
    settings: dict[str, str]  # by option
    started: list[float]  # the sparsity asked of each round that has begun
    rounds: list[Round]  # those that are over

    @classmethod
    def open(cls, folder: Path, settings: dict[str, str], sparsities: Sequence[float]) -> "LotteryRecord":
        """The folder's own record, if it is of this search, or an empty one."""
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
        """The record itself shows whether the table is as it was written, on any machine."""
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


REWIND_FOLDER = "rewind"


def even_steps(sparsity: float, rounds: int) -> list[float]:
    """Each round prunes the same share of what is left."""
    return [1 - (1 - sparsity) ** (done / rounds) for done in range(1, rounds)] + [sparsity]


class Lottery:
    """Round 0 is the dense net."""

    def __init__(self, folder: Path, command: Command, scope: Scope, layers: Sequence[str], rewind: int) -> None:
        self.folder = folder
        self._command = command
        self._scope = scope
        self._layers = list(layers)
        self._rewind = rewind

    def run(self, sparsities: Sequence[float]) -> LotteryRecord:
        """Goes on from where an earlier call stopped."""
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
        """Every file counts from the first checkpoint on, since all rounds start there."""
        return has_checkpoint(self.folder / REWIND_FOLDER) or has_checkpoint(self._round_folder(0))

    def _settings(self, op: OptionsParser) -> dict[str, str]:
        """Those that all rounds must share."""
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
        opening = _Opening(*self._options(self.folder / REWIND_FOLDER), self._rewind)
        prunable(opening.net, self._layers)  # a wrong name is refused before anything is written
        record.save()
        opening.run()

    def _train(self, number: int, sparsity: float) -> None:
        folder, masks = self._round_folder(number), {}
        if number and not has_checkpoint(folder):
            trained = stored_net(load_checkpoint(self._round_folder(number - 1)))
            masks = Cut(sparsity, self._scope, self._layers).masks(*trained)
        _Ticket(*self._options(folder, self.folder / REWIND_FOLDER), masks).run()

    def _result(self, number: int) -> Round:
        op, checkpoint = self._command.options(f"--load-file={load_for_use(self._round_folder(number))['path']}")
        op.set_value("test_only", "1")
        op.set_value("force_save", "0")
        tester = QuietNet(op, checkpoint)
        tester.run()
        count = tally(*current_masks(tester.layers, prunable(tester.net, self._layers)).values())
        return Round(count.sparsity, count.kept, error_rate(tester.test_outputs[-1]))


class _Ticket(MaskedNet):
    """One run of the search. One that has run out of patience is complete; one that has run out of time is not."""

    def __init__(self, op: OptionsParser, checkpoint: Checkpoint | None, masks: Masks) -> None:
        self._masks = masks
        self._is_complete = True
        super().__init__(op, checkpoint)

    def choose_masks(self) -> Masks:
        return self._masks

    def run(self) -> None:
        super().run()
        if not self._is_complete:
            raise UserError(f"{self.save_file} has stopped before its end. Give the same command again to go on.")

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.TrainingEnded):
            self._is_complete = event.finished or event.status == "stopped early"
            event = replace(event, resume_from=None)  # the search is resumed as a whole
        super().notify(event)


class _Opening(_Ticket):
    """Trains up to the epoch that every round is rewound to, on the schedule of the whole run, and saves."""

    def __init__(self, op: OptionsParser, checkpoint: Checkpoint | None, epochs: int) -> None:
        self._whole_run: int = op.get_value("num_epochs")
        super().__init__(op, checkpoint, {})
        self.num_epochs = epochs
        reached = max(epochs, self.next_position.epoch - 1)
        if reached >= self._whole_run:
            raise UserError(
                f"The rounds would start after epoch {reached}, and --epochs is {self._whole_run}. "
                "Give a larger --epochs, or rewind to an earlier point."
            )

    def train(self) -> None:
        if self.next_position.epoch <= self.num_epochs:
            print(f"Training to the end of epoch {self.num_epochs}, where every round will start")
            super().train()
        elif self.starts_a_branch() or not self.load_dic:
            self.save_state()

    def get_batch_share(self) -> float:
        return 1 / self.batches_of_whole_run

    @property
    def batches_of_whole_run(self) -> int:
        return self._whole_run * len(self.train_batch_range)

    def get_progress(self) -> float:
        return (self.get_num_batches_done() - 1) / self.batches_of_whole_run
