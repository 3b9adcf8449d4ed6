"""Looks for mistakes in batches ahead of their turn, which for a test batch may be hours away."""

import time
from collections import deque
from collections.abc import Callable

from gpumodel.observers import ObservedModel, Observer, events

SECONDS_BEFORE_TRAINING = 0.25


class Preview(Observer):
    """Checks as many batches as it can in a moment before training, and then one more test batch each round.

    The training batches that are left need no check, since the first epoch meets them all.
    """

    def __init__(self, model: ObservedModel, check: Callable[[int, bool], object]) -> None:
        """`check` takes a batch's number, and whether it is for training."""
        super().__init__(model)
        self._check = check
        self._held_out: deque[int] = deque()

    def notify(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.TrainingStarted():
                self._held_out = deque([*model.test_batch_range, *(model.watching.valid_batch_range or ())])
                training = deque(model.train_batch_range)
                deadline = time.perf_counter() + SECONDS_BEFORE_TRAINING
                for waiting, train in (self._held_out, False), (training, True):
                    while waiting and time.perf_counter() < deadline:
                        self._check(waiting.popleft(), train)
            case events.RoundFinished() if self._held_out:
                self._check(self._held_out.popleft(), False)
