"""What a worker is asked to do, how it finds its fastest setting, and how it reports."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

MARK = "benchmark "  # begins a report; libraries print lines of their own
REPORT_SECONDS = 0.1  # so that reading the reports takes nothing from the work
TRIALS, TRIAL_SECONDS = 3, 0.1
MARGIN = 0.6  # a setting that is slower than the best by more gets no second trial; for a third, half of it

# Every contestant trains timm's nets by momentum with these.
RATE, MOMENTUM, DECAY = 1e-4, 0.9, 5e-4

Step = Callable[[], object]  # works on one minibatch


@dataclass(frozen=True)
class Job:
    net: str
    side: int  # of the pictures that the net sees
    classes: int
    minibatch: int
    device: str
    threads: int
    precision: str  # auto or fp32
    folder: str | None  # of one of timm's nets, with the files of timm_files.py

    @classmethod
    def given(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))

    def argument(self) -> str:
        return json.dumps(asdict(self))

    def file(self, name: str) -> Path:
        assert self.folder, f"{self.net} is not one of timm's nets"
        return Path(self.folder, name)

    @property
    def precisions(self) -> list[str]:
        """Those that a peer may train in, the usual one first."""
        in_hardware = self.device == "cuda" or "_bf16" in Path("/proc/cpuinfo").read_text()
        return ["bf16", "fp32"] if self.precision == "auto" and in_hardware else ["fp32"]


def report(**fields: object) -> None:
    print(MARK + json.dumps(fields), flush=True)


def _least_seconds(step: Step, finish: Step) -> float:
    times: list[float] = []
    while sum(times) < TRIAL_SECONDS:
        start = time.perf_counter()
        step()
        finish()
        times.append(time.perf_counter() - start)
    return min(times)


def _fastest(settings: Iterable[tuple[str, Step]], finish: Step) -> tuple[str, Step, dict[str, float]]:
    """Also gives each setting's least time. They are tried in turns, so that a slow moment condemns none."""
    steps = dict(settings)
    for step in steps.values():
        step()
    seconds = dict.fromkeys(steps, math.inf)
    for trial in range(TRIALS):
        for setting, step in steps.items():
            seconds[setting] = min(seconds[setting], _least_seconds(step, finish))
        limit = min(seconds.values()) * (1 + MARGIN / (1 + trial))
        if len(steps := {setting: step for setting, step in steps.items() if seconds[setting] <= limit}) == 1:
            break
    best = min(steps, key=lambda setting: seconds[setting])
    return best, steps[best], seconds


def work(version: str, settings: Iterable[tuple[str, Step]], images: int, finish: Step = lambda: None) -> None:
    """Repeats the fastest setting's step, of that many images, until the process is ended.

    `finish` waits for the steps that a device has yet to do, and fails if their results are unsound.
    """
    best, step, seconds = _fastest(settings, finish)
    trials = {setting: images / least for setting, least in seconds.items()}
    report(about={"version": version, "setting": best, "trials": trials})
    steps = max(1, round(REPORT_SECONDS / seconds[best]))
    while True:
        for _ in range(steps):
            step()
        finish()
        report(images=steps * images)
