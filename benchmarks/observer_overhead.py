"""Measures what the default observers cost: a run with them against the same run with the console alone.

    python benchmarks/observer_overhead.py                       # the built-in example
    python benchmarks/observer_overhead.py --pairs 9 -- --data-path DIR --layer-def ... --epochs 3

The two take turns, so that a drift in the machine's speed falls on both. The time inside the observers is given
too, since it is far less noisy than a difference of two runs; it leaves out their background thread.
"""

import argparse
import io
import statistics
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import dataclass

from gpumodel import ConvNet, Observer
from gpumodel.driver import events
from gpumodel.observers import Console
from gpumodel.text import table

EXAMPLE = ["--train-range", "1-5", "--test-range", "6", "--epochs", "4", "--test-freq", "5"]


@dataclass
class Timing:
    start_up: float  # from the model's construction to its first batch, without imports
    training: float  # from there to the end, with tests and checkpoints
    in_observers: float


class Watched(ConvNet):
    first_batch = 0.0
    in_observers = 0.0
    _is_notifying = False

    def notify(self, event: events.Event) -> None:
        started, is_nested, self._is_notifying = time.perf_counter(), self._is_notifying, True
        super().notify(event)
        self._is_notifying = is_nested
        if self.first_batch and not is_nested:
            self.in_observers += time.perf_counter() - started
        if isinstance(event, events.BatchStarted) and not self.first_batch:
            self.first_batch = time.perf_counter()


class Bare(Watched):
    def make_observers(self) -> list[Observer]:
        return [Console(self)]


def time_run(kind: type[Watched], options: list[str]) -> Timing:
    with tempfile.TemporaryDirectory(dir=".") as folder, redirect_stdout(io.StringIO()):
        parsed = kind.parse_options(kind.get_options_parser(), ["--seed", "1", *options, "--save-file", folder])
        started = time.perf_counter()
        model = kind(*parsed)
        model.run()
        return Timing(model.first_batch - started, time.perf_counter() - model.first_batch, model.in_observers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=5, help="runs of each kind")
    parser.add_argument("options", nargs="*", default=EXAMPLE, help="the options of convnet.py, after --")
    arguments = parser.parse_args()

    time_run(Watched, arguments.options)  # imports, and the disk's cache
    runs: dict[type[Watched], list[Timing]] = {Bare: [], Watched: []}
    for pair in range(arguments.pairs):
        for kind in (Bare, Watched) if pair % 2 else (Watched, Bare):
            runs[kind].append(time_run(kind, arguments.options))

    rows = [[f"Median of {arguments.pairs}, seconds", "console", "defaults", "extra"]]
    medians = {}
    for field, title in (
        ("start_up", "To the first batch"),
        ("training", "Training"),
        ("in_observers", "  in observers"),
    ):
        off, on = medians[field] = [statistics.median(getattr(run, field) for run in runs[kind]) for kind in runs]
        rows.append([title, f"{off:.4f}", f"{on:.4f}", f"{on - off:+.4f}"])
    print(table(rows))
    shares = [on.training / off.training - 1 for off, on in zip(runs[Bare], runs[Watched], strict=True)]
    inside = (medians["in_observers"][1] - medians["in_observers"][0]) / medians["training"][0]
    print(f"Overhead: {statistics.median(shares):+.2%} (pairs from {min(shares):+.2%} to {max(shares):+.2%})")
    print(f"Overhead by the time in observers: {inside:+.2%}")


if __name__ == "__main__":
    main()
