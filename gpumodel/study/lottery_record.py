"""What a search for lottery tickets has done so far, as kept in its folder."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from gpumodel.study.errors import StudyError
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
class Record:
    folder: Path
    settings: dict[str, str]  # by option
    started: list[float]  # the sparsity asked of each round that has begun
    rounds: list[Round]  # those that are over

    @classmethod
    def open(cls, folder: Path, settings: dict[str, str], sparsities: Sequence[float]) -> "Record":
        """The folder's own record, if it is of this search, or an empty one."""
        if not (folder / RECORD_FILE).exists():
            if any(not entry.name.startswith(".") for entry in folder.iterdir()):
                raise StudyError(f"{folder} is not empty, and holds no {RECORD_FILE}. Choose a new folder for --out.")
            return cls(folder, settings, [], [])
        record = cls._read(folder)
        cure = "Give the same options as then, or a new folder for --out."
        for option in sorted(settings.keys() | record.settings.keys()):
            if settings.get(option) != (earlier := record.settings.get(option)):
                was = f"with {option} {earlier}" if earlier else f"without {option}"
                raise StudyError(f"The search in {folder} was started {was}. {cure}")
        for number, (asked, wanted) in enumerate(zip(record.started, sparsities, strict=False)):
            if not math.isclose(asked, wanted):
                raise StudyError(f"Round {number} in {folder} has sparsity {asked:g}, not {wanted:g}. {cure}")
        return record

    @classmethod
    def _read(cls, folder: Path) -> "Record":
        path = folder / RECORD_FILE
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != VERSION:
                raise StudyError(f"{path} has version {stored['version']}; this gpumodel reads {VERSION}. Upgrade it.")
            rounds = [Round(float(x["sparsity"]), int(x["kept"]), float(x["error"])) for x in stored["rounds"]]
            return cls(folder, dict(stored["settings"]), list(map(float, stored["started"])), rounds)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StudyError(f"{path} cannot be read ({error!r}). Restore it, or choose another --out.") from error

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
