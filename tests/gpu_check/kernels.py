"""Stages on the nets of benchmarks/nets. `kernels.py candidates|choices|restart MINI STEPS NET...`"""

import math
import multiprocessing
import sys
import time

import numpy as np

from gpumodel.engine import TRAIN, Device, DeviceSettings, Engine, Supervisor, target_for
from gpumodel.engine.choices import Menu
from gpumodel.engine.library import EngineError
from gpumodel.engine.probe import Probe
from gpumodel.engine.reference import STORED_TYPES, Bound, agrees, widened
from gpumodel.net import DataSpec, Shape, initial_state, read_net
from gpumodel.plan.joins import kernel_ops
from gpumodel.plan.methods import is_product
from gpumodel.plan.steps import Step
from providers.pixels import PixelBatch
from tests.gpu_check.report import ROOT
from tests.helpers.backends import run

sys.path.insert(0, str(ROOT / "benchmarks"))
from harness.workloads import OWN

FEWEST_CLASSES = 10
AS_A_RUN = DeviceSettings(self_check="on", time_kernels=True)


class Printer(Supervisor):
    def __init__(self):
        self.notes = []

    def tell(self, note):
        print(note.text)
        self.notes.append(note)


def start(name, mini, steps, settings):
    """An engine that has trained on a batch of random images, that batch, and the seconds from opening the card."""
    side, random, cases = OWN[name].side, np.random.default_rng(0), mini * steps
    image, files = Shape(3, side, side), (ROOT / f"benchmarks/nets/{name}-{part}.cfg" for part in ("layers", "params"))
    net = read_net(*files, DataSpec({0: image.size, 1: 1}, {0: image}), 0)
    pixels = random.integers(256, size=(mini, side, side, image.channels), dtype=np.uint8)
    placements = np.pad(np.arange(cases, dtype=np.int32)[:, None] % mini, ((0, 0), (0, 3)))
    images = PixelBatch(pixels, placements, np.full(pixels.shape[1:], 128, np.float32), scale=1 / 64, resident=True)
    batch = [images, random.integers(FEWEST_CLASSES, size=(1, cases)).astype(np.float32)]
    layers, started = initial_state(net, seed=0), time.perf_counter()
    device = Device("cuda", settings)
    target = target_for(device, "bf16" if device.has_bf16 else "fp16")
    engine = Engine(device, net, layers, target, mini, seed=0)
    engine.supervisor = Printer()
    run(engine, batch)
    return engine, batch, time.perf_counter() - started


class Comparison:
    """Takes a step through its plain kernels, and tries each op's other candidates on the way."""

    def __init__(self, engine, batch, mini):
        self.device, self.plan, self.program = engine.device, engine.plan(TRAIN), engine._programs[TRAIN].identity
        self.menu = Menu(self.device, self.program, self.plan, mini)
        order = np.arange(batch[1].size)
        self.probe = Probe(self.device, self.program, self.plan, dict(enumerate(batch)), order, Step(0, mini, 1))
        self.probe.liven_state()

    def choose(self, place=0, number=None):
        """Plain kernels, but for that candidate. Says whether it gives a kernel."""
        picks = [len(listed) - 1 for listed in self.menu.candidates]
        picks[place] = picks[place] if number is None else number
        kernels = self.device.choose_kernels(self.program, self.menu.cases, picks, in_order=False)
        return kernels[place].candidate == picks[place]

    def results(self, own, before, places):
        for x in (x for x in own.results if x.space == "work"):  # so that no earlier result can pass for a new one
            self.probe.write({x: np.full(x.bytes(self.menu.cases), 0xFF, np.uint8).view(STORED_TYPES[x.type])})
        self.probe.write(before)
        try:
            for place in places:
                self.probe.run(place)
            return self.probe.results(own)
        finally:
            self.probe.write(before)

    def outcomes(self):
        """Yields each candidate's description, and what is wrong with it if anything."""
        for place, listed in enumerate(self.menu.candidates):
            for count in sorted({candidate.ops for candidate in listed[:-1]}):
                own = kernel_ops(self.plan.ops, [0] * place + [count])[place]
                before = self.probe.inputs(own)
                self.choose()
                wanted = self.results(own, before, range(place, place + count))
                for number, candidate in enumerate(listed[:-1]):
                    if candidate.ops == count and self.choose(place, number):
                        title = f"'{candidate.name}' for {own.kinds} of {own.ops[0].layer}"
                        yield title, self.fault(own, before, place, wanted)
            self.choose()
            self.probe.run(place)

    def fault(self, own, before, place, wanted):
        try:
            got = self.results(own, before, [place])
        except EngineError as error:
            return f"failed ({error})"
        inputs, bounds = {x: widened(values, x.type) for x, values in before.items()}, Bound.of_results(own.ops)
        if not all(np.isfinite(values).all() for values in wanted.values()):
            return "could not be judged, since the plain kernel gives a NaN or an infinity"
        if all(bounds[x].holds(got[x], wanted[x], inputs.get(x) if x.type == "f32" else None) for x in got):
            return ""
        # Only the CPU can say whether that is a sum that cancels, or a tie.
        return "" if agrees(own, inputs, got, list(map(self.probe.reference, own.ops))) else "disagrees"


def candidates(name, mini, steps):
    faults = []
    for title, fault in Comparison(*start(name, mini, steps, DeviceSettings())[:2], mini).outcomes():
        faults.append(fault)
        if fault:  # at once, since it may have taken the card with it
            print(f"Error: in {name}, {title} {fault}")
    print(f"{name}: {faults.count('')} of {len(faults)} agree with the plain kernels")
    return not any(faults)


def route(menu, join, picks):
    """The candidates that take the join, and their time."""
    names, seconds, place = [], 0, join.places.start
    while place in join.places:
        candidate = menu.candidates[place][picks[place]]
        names.append(candidate.name)
        seconds += menu.times[place].get(candidate.name, math.nan)
        place += candidate.ops
    return "; ".join(names), "not timed" if math.isnan(seconds) else f"{1e6 * seconds:,.1f} us"


def print_contests(name, engine, mini):
    """For each product, what has won and what the libraries take. The lines of dashes are for the log alone."""
    menu = Menu(engine.device, engine._programs[TRAIN].identity, engine.plan(TRAIN), mini)
    engine._self_check._timer.fill(menu)
    own = {(i, x.name) for i, listed in enumerate(menu.candidates) for x in listed if menu.is_own_product(i, x)}
    of_libraries, taken = menu.picks(own), engine.kernel_choices["steps"][menu.key][mini]
    picks = [[x.name for x in listed].index(taken[i]) if taken[i] else 0 for i, listed in enumerate(menu.candidates)]
    for join in menu.joins:
        if product := next((menu.ops[i] for i in join.places if is_product(menu.ops[i])), None):
            (winners, time_taken), (_, to_beat) = route(menu, join, picks), route(menu, join, of_libraries)
            print(f"  {name} {product.layer} {product.kind}: {time_taken}, libraries {to_beat}: {winners}")
        for place in join.places:
            for candidate, seconds in menu.times[place].items():
                print(f"    - {menu.ops[place].layer} {menu.ops[place].kind}, {1e6 * seconds:,.1f} us, {candidate}")


def choices(name, mini, steps):
    engine, batch, _ = start(name, mini, steps, AS_A_RUN)
    started = time.perf_counter()
    run(engine, batch)
    print(f"{name}: {1e6 * (time.perf_counter() - started) / steps:,.0f} us a step of {mini} cases")
    print_contests(name, engine, mini)
    return not any(note.warning for note in engine.supervisor.notes)


def restart(name, mini, steps):
    """After `choices`, nothing is left to time or to check."""
    engine, _, seconds = start(name, mini, steps, AS_A_RUN)
    print(f"{name}: the first batch ends {seconds:.1f} s after the card is opened")
    return ["passed its self-check earlier" in note.text for note in engine.supervisor.notes] == [True]


def in_new_process(stage, *arguments):
    """So that each net loads the libraries for itself, and an illegal address in one spoils no other."""
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not stage(*arguments)))
    process.start()
    process.join()
    return process.exitcode == 0


if __name__ == "__main__":
    stage = {function.__name__: function for function in (candidates, choices, restart)}[sys.argv[1]]
    mini, steps, *nets = sys.argv[2:]
    passed = [in_new_process(stage, net, int(mini), int(steps)) for net in nets]
    sys.exit(not all(passed))
