"""The search for lottery tickets, after Frankle and Carbin (2019): train, prune, rewind, and train again."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gpumodel.checkpoint import Checkpoint, RunFolder, checkpoint_files, load_checkpoint, load_for_use
from gpumodel.driver import events
from gpumodel.driver.outputs import error_rate
from gpumodel.model import ConvNet
from gpumodel.model.libmodel import LibModel
from gpumodel.model.stored import stored_net
from gpumodel.net.pinning import pinning
from gpumodel.options import OptionsParser
from gpumodel.ranks import parse_among_ranks
from gpumodel.study.errors import StudyError
from gpumodel.study.lottery_record import Record, Round
from gpumodel.study.pruned_net import Cut, MaskedNet
from gpumodel.study.pruning import Masks, Scope, current_masks, prunable, tally
from gpumodel.study.quiet import QuietNet
from gpumodel.study.training import Command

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

    def run(self, sparsities: Sequence[float]) -> Record:
        """Goes on from where an earlier call stopped."""
        op = ConvNet.get_options_parser()
        parse_among_ranks(op, self._command.training_words)  # here, or the launcher would hold the lock
        with closing(RunFolder(self.folder)), pinning(self.folder, self._has_begun):  # the first for its lock
            record = Record.open(self.folder, self._settings(op), [0.0, *sparsities])
            record.check_table(force=bool(op.get_value("force_replace")))
            if not _has_checkpoint(self._round_folder(0)):
                self._save_rewind_point(record)
            for number, sparsity in list(enumerate([0.0, *sparsities]))[len(record.rounds) :]:
                print(f"\nRound {number} of {len(sparsities)}: sparsity {sparsity:.1%}", flush=True)
                record.start(sparsity)
                self._train(number, sparsity)
                record.finish(self._result(number))
        return record

    def _has_begun(self, _cfg_file: Path) -> bool:
        """Every file counts from the first checkpoint on, since all rounds start there."""
        return _has_checkpoint(self.folder / REWIND_FOLDER) or _has_checkpoint(self._round_folder(0))

    def _settings(self, op: OptionsParser) -> dict[str, str]:
        """Those that all rounds must share."""
        kept = (option for option in op.options.values() if option.save or option.name == "load_file")
        given = {option.prefixed_letter: option.get_str_value() for option in kept if option.value_given}
        given.pop("--max-time", None)
        return given | {"--scope": self._scope, "--layers": ",".join(self._layers), "--rewind": str(self._rewind)}

    def _round_folder(self, number: int) -> Path:
        return self.folder / f"round-{number}"

    def _options(self, folder: Path, origin: Path | None = None) -> tuple[OptionsParser, Checkpoint | None]:
        source = folder if _has_checkpoint(folder) else origin
        loading = [f"--load-file={source}"] if source else []
        return self._command.options(f"--save-file={folder}", *loading)

    def _save_rewind_point(self, record: Record) -> None:
        opening = _Opening(*self._options(self.folder / REWIND_FOLDER), self._rewind)
        prunable(opening.net, self._layers)  # a wrong name is refused before anything is written
        record.save()
        opening.run()

    def _train(self, number: int, sparsity: float) -> None:
        folder, masks = self._round_folder(number), {}
        if number and not _has_checkpoint(folder):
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


def _has_checkpoint(folder: Path) -> bool:
    return folder.is_dir() and bool(checkpoint_files(folder))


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
            raise StudyError(f"{self.save_file} has stopped before its end. Give the same command again to go on.")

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
        reached = max(epochs, self._run.next_position.epoch - 1)
        if reached >= self._whole_run:
            raise StudyError(
                f"The rounds would start after epoch {reached}, and --epochs is {self._whole_run}. "
                "Give a larger --epochs, or rewind to an earlier point."
            )

    def train(self) -> None:
        if self._run.next_position.epoch <= self.num_epochs:
            print(f"Training to the end of epoch {self.num_epochs}, where every round will start")
            super().train()
        elif self._run.store.is_branch or not self.load_dic:
            self.save_state()

    def import_model(self) -> None:
        self.libmodel = _OpeningLibModel(self)

    @property
    def batches_of_whole_run(self) -> int:
        return self._whole_run * len(self.train_batch_range)

    def get_progress(self) -> float:
        return (self.get_num_batches_done() - 1) / self.batches_of_whole_run


class _OpeningLibModel(LibModel):
    _model: _Opening

    def batch_share(self) -> float:
        return 1 / self._model.batches_of_whole_run
