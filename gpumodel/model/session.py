"""A net at work on its device, one batch at a time."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Output
from gpumodel.engine import TEST, TRAIN, BatchResult, Engine
from gpumodel.errors import ModelStateException
from gpumodel.inference.batches import Checked
from gpumodel.inference.multiview import MultiviewTest
from gpumodel.inference.predictor import Predictor
from gpumodel.model.layers import HostCopy
from gpumodel.net import Net, State
from gpumodel.net.errors import quoted
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.options import OptionException
from gpumodel.plan import Purpose
from gpumodel.plan.steps import Minibatches, Progress
from providers.augmentation import Averaging

Floats = NDArray[np.float32]
Conclusion = Callable[[BatchResult], BatchResult]

BRIEF_WAIT = 0.1  # of a batch's time; a device that is waited for less may have been idle
FEW_CASES = 8  # the mean and variance of fewer are mostly chance
SHUFFLE_STREAM = 0x5F  # sets the shuffle's random numbers apart from the providers'


@dataclass(frozen=True)
class CaseOrder:
    """The order in which a training batch's cases are taken."""

    seed: int | None  # None keeps the provider's

    def __call__(self, epoch: int, batchnum: int, cases: int) -> NDArray[np.integer]:
        if self.seed is None:
            return np.arange(cases)
        return np.random.default_rng([self.seed, epoch, batchnum, SHUFFLE_STREAM]).permutation(cases)

    def check(self, net: Net) -> None:
        carrying = [name for name, layer in net.layers.items() if isinstance(layer, Lstm) and layer.carries]
        if carrying and self.seed is not None:
            raise OptionException(
                f"Layer {quoted(carrying[0])} carries its state from one minibatch to the next, but the cases are "
                "shuffled, so it would continue the wrong ones. Give --shuffle 0, or use the provider 'sequences'."
            )


@dataclass(frozen=True)
class TrainingTurn:
    """A training batch's place in its run."""

    progress: Progress
    order: NDArray[np.integer]  # of its cases
    skip_cases: int  # that were trained before an interruption
    opens_run: bool  # it is the run's first batch, and others follow whose size is not yet known


class Waiter(threading.Thread):
    """Learns when the device finishes, while the loop's thread is busy with the next batch."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(name="batch waiter")
        self._engine = engine
        self._outcome: BatchResult | Exception
        self.finish_time = 0.0
        self.start()

    def run(self) -> None:
        try:
            self._outcome = self._engine.finish_batch()
        except Exception as error:
            self._outcome = error
        self.finish_time = time.perf_counter()

    def result(self) -> BatchResult:
        while self.is_alive():
            self.join(0.05)  # a signal that lands on another thread wakes no one
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class Session:
    def __init__(
        self, net: Net, engine: Engine, layers: dict[str, Any], minibatch: int, scored: tuple[str, ...] = ()
    ) -> None:
        """Takes over an engine that was made from `layers`. From now on they fetch their arrays from it.

        Tests keep the outputs of the `scored` layers for `take_scored`.
        """
        self.test_purpose = replace(TEST, features=scored)
        self._scored: list[Floats] = []
        self.net = net
        self.engine = engine
        self.layers = layers
        self.last_batch: Checked | None = None
        self.interrupted_after: int | None = None  # cases
        self.finish_time: float | None = None  # of the last batch, if the device may have been idle after it
        self._waiter: Waiter | None = None
        self._start_time = 0.0
        self._trains = False
        self._may_be_starved = True
        self._conclude: Conclusion | None = None
        self._result: BatchResult | None = None
        self._skipped = 0
        self._minibatches = Minibatches.of(net, minibatch)
        self._host = HostCopy(net, layers, self._read_state)

    def start(self, batch: Checked, purpose: Purpose, conclude: Conclusion = lambda result: result) -> None:
        """Starts a batch that trains nothing. `conclude` turns the engine's result into the batch's."""
        self._require_idle()
        self.engine.start_batch(batch, purpose)
        self._started(batch, conclude, skipped=0)
        self._trains = False

    def start_test(self, batch: Checked) -> None:
        self.start(batch, self.test_purpose, self._keep_scored)

    def _keep_scored(self, result: BatchResult) -> BatchResult:
        self._scored = [result.features[layer] for layer in self.test_purpose.features]
        return result

    def take_scored(self) -> list[Floats]:
        """Hands over the (cases, outputs) of each scored layer, if the last batch was a test."""
        scored, self._scored = self._scored, []
        return scored

    def start_features(self, batch: Checked, names: Sequence[str], arrays: Sequence[Floats]) -> None:
        """Starts a test that fills each array, (cases, outputs), with the outputs of the layer of its name."""
        targets = list(zip(arrays, map(self.net.feature_layer, names), strict=True))

        def deliver(result: BatchResult) -> BatchResult:
            for array, layer in targets:
                array[: result.cases] = result.features[layer]
            return result

        layers = tuple(dict.fromkeys(layer for _, layer in targets))
        self.start(batch, Purpose(training=False, features=layers), deliver)

    def start_multiview(self, batch: Checked, averaging: Averaging, logreg_name: str, probs: Floats | None) -> None:
        """Starts a test of a batch that holds several views of each image."""
        predictor = Predictor(self.net, self.run, averaging)
        test = MultiviewTest(predictor, batch, logreg_name, probs, self.test_purpose.features)
        self.start(test.opening, test.purpose, lambda result: self._keep_scored(test.conclude(result)))

    def start_training(self, batch: Checked, turn: TrainingTurn) -> None:
        progress, order, skip_cases = turn.progress, turn.order, turn.skip_cases
        self._require_idle()
        if skip_cases >= batch.cases:  # the data has changed since the batch was interrupted
            skip_cases = 0
        end = batch.cases
        if self.net.carries_state and self._is_too_few(rest := end % self._minibatches.size, end, opens_run=False):
            end = end - rest or end  # its minibatches cannot be evened out
        firsts = [step.first for step in self._minibatches.steps(end)] if skip_cases else [0]
        if self._is_too_few(end if skip_cases in firsts else end - skip_cases, end, turn.opens_run):
            self.engine.start_batch(batch.select(order[skip_cases:]), TEST)
        elif skip_cases not in firsts:  # the batch was interrupted under another --mini
            rest_of_it = replace(progress, first=progress.within(skip_cases / end))
            self.engine.start_batch(batch.select(order[skip_cases:end]), TRAIN, rest_of_it)
        elif end < batch.cases:
            self.engine.start_batch(batch.select(order[:end]), TRAIN, progress, None, firsts.index(skip_cases))
        else:
            self.engine.start_batch(batch, TRAIN, progress, order, firsts.index(skip_cases))
        self._started(batch, lambda result: result, skip_cases)
        self._trains = True
        if self._may_be_starved:  # otherwise the thread is spared
            self._waiter = Waiter(self.engine)

    def queue_training(self, batch: Checked, turn: TrainingTurn) -> None:
        """Says what `start_training` is likely to get next. That changes no result."""
        self.engine.queue_batch(batch, TRAIN, turn.progress, turn.order)

    def queue_test(self, batch: Checked) -> None:
        self.engine.queue_batch(batch, self.test_purpose)

    def _is_too_few(self, cases: int, batch_cases: int, opens_run: bool) -> bool:
        """Whether a minibatch is such a scrap of a whole one that learning from it would do harm.

        A small share of a step does none, but a batch norm would take its statistics from the scrap. And at the run's
        start nothing says yet that it is only a share.
        """
        minibatches = self._minibatches
        if not (minibatches.proportional and (opens_run or self.net.measures_minibatches)):
            return False
        largest = minibatches.size if opens_run else max(self.engine.position.largest_batch, batch_cases)
        return cases < min(FEW_CASES * minibatches.passes, minibatches.full_size(largest) // 2)

    @property
    def is_idle(self) -> bool:
        return self._conclude is None

    def _require_idle(self) -> None:
        if not self.is_idle:
            raise ModelStateException("A batch is under way. Finish it before another is started.")

    def _started(self, batch: Checked, conclude: Conclusion, skipped: int) -> None:
        """Records the batch, and frees the host's copy of the weights. That takes time, so the device starts first."""
        self.last_batch, self._conclude, self._skipped = batch, conclude, skipped
        self._start_time, self.finish_time = time.perf_counter(), None
        self._host.release()

    def finish(self) -> Output:
        if not self._conclude:
            raise ModelStateException("No batch is under way, so there is none to finish.")
        asked = time.perf_counter()
        try:
            result = self._wait(self._conclude)
        finally:
            waiter, self._conclude, self._result, self._waiter = self._waiter, None, None, None
        self.finish_time = waiter.finish_time if waiter else None
        if self._trains:
            now = time.perf_counter()
            self._may_be_starved = now - asked < BRIEF_WAIT * (now - self._start_time)
        self.interrupted_after = None if result.complete else self._skipped + result.cases
        return self.net.stored_costs(result.costs), result.cases

    def run(self, batch: Checked, purpose: Purpose) -> BatchResult:
        """Runs a batch and waits. The engine must be idle, as it is within a conclusion."""
        self.engine.start_batch(batch, purpose)
        return self.engine.finish_batch()

    def _wait(self, conclude: Conclusion) -> BatchResult:
        self._result = self._result or conclude(self._waiter.result() if self._waiter else self.engine.finish_batch())
        return self._result

    def _read_state(self, arrays: State) -> None:
        """Fetches the weights. If a batch is under way it is waited for, and its result is kept for `finish`."""
        if self._conclude:
            self._wait(self._conclude)
        self.engine.read_state(arrays)
