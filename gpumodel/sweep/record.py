"""`sweep.json`: the options that all trials share, and how each trial has ended."""

import json
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path

from gpumodel.sweep.errors import SweepError
from gpumodel.sweep.space import Point
from providers.atomic import writing

RECORD_FILE = "sweep.json"
VERSION = 1


class State(str, Enum):
    WAITING = "waiting"  # or stopped on the way
    DONE = "done"
    FAILED = "failed"
    OUT_OF_TIME = "out of time"


@dataclass
class Trial:
    number: int
    point: Point
    state: State = State.WAITING
    reason: str = ""

    @property
    def name(self) -> str:
        return f"trial-{self.number:03}"


@dataclass
class Record:
    options: dict[str, str]
    seed: int
    trials: list[Trial] = field(default_factory=list)

    def trial_at(self, point: Point) -> Trial:
        """A point keeps its trial when the search grows round it."""
        for trial in self.trials:
            if trial.point == point:
                return trial
        self.trials.append(Trial(len(self.trials) + 1, point))
        return self.trials[-1]

    def save(self, folder: Path) -> None:
        with writing(folder / RECORD_FILE) as file:
            file.write(json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode())


def load_record(folder: Path) -> Record | None:
    path = folder / RECORD_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != VERSION:
            raise SweepError(f"{path} has format {stored['version']!r}, and this gpumodel reads {VERSION}. Upgrade it.")
        trials = [
            Trial(int(trial["number"]), dict(trial["point"]), State(trial["state"]), str(trial["reason"]))
            for trial in stored["trials"]
        ]
        return Record(dict(stored["options"]), int(stored["seed"]), trials)
    except FileNotFoundError:
        return None
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise SweepError(f"{path} cannot be read ({error!r}). Restore it, or use another --out.") from error
