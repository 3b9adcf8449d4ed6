"""Refuses bad batches: each as it is loaded, and some ahead of their turn, which may be hours away."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from gpumodel.inference.batches import BatchChecker, Checked
from gpumodel.inference.pixel_targets import require_still_images
from gpumodel.model.class_mix import FOLDER_PROVIDERS, ClassMix, shuffle_advice
from gpumodel.model.provider_params import require_applied
from gpumodel.net import Net
from gpumodel.observers import ObservedModel, Observer, events
from providers import DataProvider

SECONDS_BEFORE_TRAINING = 0.25


def name_batch(batchnum: int, train: bool, data_path: str) -> str:
    return f"{'Training' if train else 'Test'} batch {batchnum}" + f" of {data_path}" * bool(data_path)


class BatchGuard:
    """Checks that a run's batches fit its net and its options."""

    def __init__(self, net: Net, data_path: str, asked: Collection[str]) -> None:
        """`asked` are the keys that `provider_params` gave."""
        self._net, self._data_path, self._asked = net, data_path, asked
        self._check = BatchChecker(net)
        self._class_mix: ClassMix | None = None

    def refuse_sorted(
        self, provider: DataProvider, minibatch: int, train: Sequence[int], test: Sequence[int], at_once: bool
    ) -> None:
        """Has the training batches compared from now on, and `at_once` the two ends of their range."""
        folder = self._data_path if isinstance(provider, FOLDER_PROVIDERS) else None
        self._class_mix = ClassMix(self._net, minibatch, shuffle_advice(folder, train, test))
        if at_once and len(train) > 1 and type(provider) in FOLDER_PROVIDERS:
            self._class_mix.add_ends(train, partial(self.preview, provider, train=True))

    def check_provider(self, provider: DataProvider, train: bool) -> None:
        """Checks a provider that has just served a batch, since only that shows what a subclass does."""
        require_applied(self._asked, provider, train)
        require_still_images(self._net, provider)

    def check(self, batchnum: int, matrices: Sequence[Any], train: bool) -> Checked:
        checked = self._check(matrices, name_batch(batchnum, train, self._data_path))
        if train and self._class_mix:
            self._class_mix.add(batchnum, checked)
        return checked

    def preview(self, provider: DataProvider, batchnum: int, train: bool) -> Sequence[Any]:
        """Checks a batch ahead of its turn. A user's code may mend batches or count on their order, so is not asked."""
        if not type(provider).__module__.startswith("providers."):
            return []
        if matrices := provider.preview_batch(batchnum):
            self._check.preview(matrices, name_batch(batchnum, train, self._data_path))
        return matrices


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
