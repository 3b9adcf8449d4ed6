"""The results of a comparison, their JSON file, and their table."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpumodel.errors import UserError

FORMAT = 1
OURS = "gpumodel"
MODES = {"train": "Training", "predict": "Prediction", "predict-one": "Prediction, one at a time"}
TITLES = {
    OURS: "gpumodel",
    "torch": "PyTorch",
    "compiled": "torch.compile",
    "tensorflow": "TensorFlow",
    "jax": "JAX",
    "openvino": "OpenVINO",
    "onnxruntime": "onnxruntime",
}


@dataclass
class Entry:
    """One contestant's part in a race. Rates are images a second."""

    version: str = ""
    setting: str = ""
    trials: dict[str, float] = field(default_factory=dict)  # the best step's rate, in each setting that was tried
    rates: list[float] = field(default_factory=list)  # one for each round
    failure: str = ""


@dataclass(frozen=True)
class Race:
    net: str
    mode: str
    side: int
    minibatch: int
    entries: dict[str, Entry]

    @property
    def best_peer(self) -> str | None:
        peers = [name for name, entry in self.entries.items() if name != OURS and entry.rates]
        return max(peers, key=lambda name: statistics.median(self.entries[name].rates), default=None)

    @property
    def leads(self) -> list[float]:
        """In each round, our rate over the best peer's."""
        if not (self.best_peer and self.entries[OURS].rates):
            return []
        rates = zip(self.entries[OURS].rates, self.entries[self.best_peer].rates, strict=True)
        return [ours / theirs for ours, theirs in rates]


@dataclass(frozen=True)
class Results:
    processor: str
    device: str
    threads: int
    precision: str
    date: str
    seconds: float  # the least length of a turn
    races: list[Race]

    @property
    def conditions(self) -> str:
        precision = {"auto": "default precision", "fp32": "fp32", "avx2": "fp32 on AVX2"}[self.precision]
        where = "a GPU" if self.device == "cuda" else f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.processor}, {where}, {precision}"

    def json(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self), indent=1) + "\n"


def read_results(path: Path) -> Results:
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("format")) != FORMAT:
            raise UserError(f"{path} has format {found!r}, not {FORMAT}. Read it with the release that wrote it.")
        for race in fields["races"]:
            race["entries"] = {name: Entry(**entry) for name, entry in race["entries"].items()}
        return Results(**fields | {"races": [Race(**race) for race in fields["races"]]})
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error!r}). Give a file that compare.py wrote.") from None


def with_spread(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _cell(entry: Entry | None) -> str:
    if entry is None or not entry.rates:
        return "failed" if entry else ""
    return with_spread(entry.rates, ",.0f" if min(entry.rates) >= 100 else ".1f")


def _markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def tables(results: Results) -> str:
    """In Markdown: a table for each mode, and one of the settings."""
    parts = [f"{results.conditions}. Images a second: the median of the rounds, and their range."]
    for mode, title in MODES.items():
        if not (races := [race for race in results.races if race.mode == mode]):
            continue
        names = [name for name in TITLES if any(name in race.entries for race in races)]
        rows = [[title, "Pixels", "Minibatch", *(TITLES[name] for name in names), "Over the best"]]
        for race in races:
            lead = with_spread(race.leads, ".2f") if race.leads else ""
            cells = (_cell(race.entries.get(name)) for name in names)
            rows.append([race.net, str(race.side), str(race.minibatch), *cells, lead])
        parts.append(_markdown(rows))
    rows = [["Net", "Mode", "Contestant", "Setting"]]
    for race in results.races:
        for name, entry in race.entries.items():
            setting = f"failed: {entry.failure}" if entry.failure else entry.setting
            rows.append([race.net, race.mode, f"{TITLES[name]} {entry.version}".strip(), setting])
    return "\n\n".join([*parts, _markdown(rows)])
