"""Arrays in memory, served as if they were a batch folder."""

import math
import zlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.driver.feeds import Feed
from gpumodel.inference import InputError, as_numbers
from providers import CIFARDataProvider, CroppedCIFARDataProvider, DataProvider
from providers.datasets.array_labels import ArrayLabels, read_labels
from providers.datasets.assembling import COUNTS_KEY, level_mean, shape_entries
from providers.datasets.label_rules import Asker
from providers.datasets.layouts import LAYOUTS, SIGNAL_KEY, ArrayLayout, layout_of_three_axes
from providers.datasets.splitting import TEST, TRAIN, find_originals, without_copies
from providers.digests import DIGESTS_KEY, digests_of
from providers.errors import UserError
from providers.folder import Meta
from providers.recipe import Recipe
from providers.tasks import CLASSES, LABELS, REGRESSION

Pair = tuple[ArrayLike, ArrayLike]

PROVIDERS = {"cifar": CIFARDataProvider, "cifar-cropped": CroppedCIFARDataProvider}
MOST_CASES_IN_A_BATCH = 10_000
MOST_VALUES_IN_A_BATCH = 1 << 27
MOST_USUAL_CHANNELS = 4
MOST_COPIES_NAMED = 20

ASKER = Asker("y", task_option="task={!r}", separator_option="")


class ArrayData:
    def __init__(
        self,
        train: Pair,
        test: Pair | None,
        task: str | None,
        names: Sequence[str] | None,
        seed: int,
        layout: ArrayLayout | None = None,
    ) -> None:
        """Checks the arrays and deals the cases into batches: at random, since arrays often come sorted by class."""
        x = as_numbers(train[0], "x")
        self.layout = layout or choose_layout(x)
        x, y = _checked((x, train[1]), "x", "y", self.layout)
        self._parts = {TRAIN: (x, y)}
        if test is not None:
            self._parts[TEST] = test_x, test_y = _checked(test, "test x", "test y", self.layout)
            if (test_x.shape[1:], test_y.shape[1:]) != (x.shape[1:], y.shape[1:]):
                raise InputError("The test cases or their labels have another shape than x and y. Match them.")
        try:
            self.task, self._names, labels = _read_labels([own for _, own in self._parts.values()], task, names)
            self._labels = {TRAIN: labels[: len(x)], TEST: labels[len(x) :]}
            self._check_classes(are_named=names is not None)
            digests = {part: _digests(inputs, x.dtype) for part, (inputs, _) in self._parts.items()}
            self._kept, self.notes = _cases_to_keep(digests, are_vectors=min(x.shape[1:3]) == 1)
        except UserError as error:
            raise InputError(str(error)) from None

        most = min(max(MOST_VALUES_IN_A_BATCH // x[0].size, 1), MOST_CASES_IN_A_BATCH)
        self._batches: list[tuple[str, NDArray[np.integer]]] = []
        sizes: dict[str, dict[int, int]] = {}
        for part, kept in self._kept.items():
            order = np.random.default_rng(seed).permutation(kept)
            for cases in np.array_split(order, math.ceil(len(order) / most)):
                self._batches.append((part, cases))
                sizes.setdefault(part, {})[len(self._batches)] = len(cases)
        self.meta: Meta = self._describe(x) | {"parts": sizes}
        if self.task != REGRESSION:
            self.meta[COUNTS_KEY] = {part: self._count(self._labels[part][kept]) for part, kept in self._kept.items()}
        if x.shape[1] > 1:
            numbered = enumerate(self._batches, start=1)
            self.meta[DIGESTS_KEY] = {number: digests[part][cases] for number, (part, cases) in numbered}

    def _count(self, labels: NDArray[Any]) -> list[int]:
        counts = labels.sum(axis=0) if self.task == LABELS else np.bincount(labels, minlength=len(self._names))
        return list(map(int, counts))

    def count_lines(self) -> list[str]:
        """For each part, how many cases each class has."""
        lines = []
        for part, counts in self.meta.get(COUNTS_KEY, {}).items():
            each = ", ".join(f"{count:,} of {name!r}" for name, count in zip(self._names, counts, strict=True))
            lines.append(f"{part.capitalize()} cases: {each}")
        return lines

    def make_provider(self, kind: str, feed: Feed, dp_params: dict[str, Any]) -> DataProvider:
        """Makes a built-in provider that reads these arrays in place of files."""
        if kind not in PROVIDERS:
            raise InputError(f"Arrays are served by {' or '.join(PROVIDERS)}, not by {kind}. Choose one.")
        methods = {"get_batch_meta": lambda _, folder: self.meta, "get_batch": lambda _, number: self._batch(number)}
        provider: type[DataProvider] = type(PROVIDERS[kind].__name__, (PROVIDERS[kind],), methods)
        name = "test x" if feed.batch_range[0] in self.meta["parts"].get(TEST, ()) else "x"
        return provider(name, feed.batch_range, *feed.next, dp_params, feed.test)

    def fingerprint(self) -> int:
        return zlib.crc32(self.meta["data_mean"].tobytes() + self._labels[TRAIN].tobytes())

    def _batch(self, number: int) -> dict[str, Any]:
        part, cases = self._batches[number - 1]
        planes = self._parts[part][0][cases].transpose(0, 3, 1, 2)
        labels = self._labels[part][cases]
        return {
            "data": planes.reshape(len(cases), -1).T,
            "labels": [np.flatnonzero(row) for row in labels] if self.task == LABELS else labels,
        }

    def _describe(self, x: NDArray[Any]) -> Meta:
        _, height, width, channels = x.shape
        are_pixels = x.dtype == np.uint8 and min(height, width) > 1 and channels in (1, 3)
        mean = x.mean(axis=0, dtype=np.float64).transpose(2, 0, 1).reshape(-1, 1).astype(np.float32)
        meta = {
            "dp_type": "cifar",
            "task": self.task,
            "label_names": self._names,
            "data_mean": mean,
            "recipe": Recipe(height, width, channels).describe() if are_pixels else None,
            "mirror": 0,
            **shape_entries(channels, height, width),
        }
        if self.layout.is_signal:
            meta |= {SIGNAL_KEY: True, "data_mean": level_mean(mean, channels)}
        if self.task == REGRESSION:
            targets = self._labels[TRAIN].astype(np.float64)
            std = np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1)
            meta |= {"target_mean": targets.mean(axis=0).tolist(), "target_std": std.tolist()}
        return meta

    def _check_classes(self, are_named: bool) -> None:
        if self.task != CLASSES:
            return
        if len(self._names) < 2:
            raise InputError("y has one class, and a net needs two or more to tell apart.")
        if not are_named and len(untrained := np.setdiff1d(self._labels[TEST], self._labels[TRAIN])):
            raise InputError(
                f"The label {self._names[untrained[0]]!r} has cases to test on, but none to train on. "
                "Spell it alike in both, or remove it."
            )


def choose_layout(
    x: NDArray[Any], named: str | None = None, channels_first: bool | None = None, may_be_signals: bool = True
) -> ArrayLayout:
    """What the axes of x are, by the arguments of `train` or else by its shape."""
    if named is not None:
        if named not in LAYOUTS or channels_first is not None:
            raise InputError(f"layout={named!r} must be one of {', '.join(LAYOUTS)}, and stand without channels_first.")
        return ArrayLayout(named)
    if x.ndim == 4:
        is_first = x.shape[1] <= MOST_USUAL_CHANNELS < x.shape[3] if channels_first is None else channels_first
        return ArrayLayout("nchw" if is_first else "nhwc")
    if x.ndim != 3 or not x.size:
        return ArrayLayout("nc")
    if channels_first is not None and layout_of_three_axes(x, "", may_be_signals).is_signal:
        return ArrayLayout("ncl" if channels_first else "nlc")
    return layout_of_three_axes(x, "layout={!r}", may_be_signals)


def _checked(pair: Pair, x_name: str, y_name: str, layout: ArrayLayout) -> tuple[NDArray[Any], NDArray[Any]]:
    """Gives x as (cases, height, width, channels), where a vector is one pixel, and y as (cases, columns)."""
    if len(pair) != 2:
        raise InputError("test must be a pair: (x, y).")
    x, y = as_numbers(pair[0], x_name), label_array(pair[1], y_name)
    if x.ndim not in (2, 3, 4) or not x.size:
        raise InputError(
            f"{x_name} has shape {x.shape}. Give (cases, values), (cases, length, channels), (cases, height, width) "
            "or (cases, height, width, channels), which may also have the channels first."
        )
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.size:
        raise InputError(f"{y_name} has shape {y.shape}. Give a label, or a row of them, for each of {len(x)} cases.")
    if x.ndim != len(layout.axes):
        raise InputError(f"{x_name} has shape {x.shape}, but the layout {layout.axes} has {len(layout.axes)} axes.")
    return layout.planes(x, x_name).transpose(0, 2, 3, 1), y.reshape(len(y), -1)


def label_array(given: ArrayLike, name: str) -> NDArray[Any]:
    """Gives the labels as numbers or as texts."""
    lists = InputError(
        f"{name}: the cases have lists of labels. Give each case one text, such as 'a;b', or a row of one length."
    )
    try:
        y = np.asarray(given)
    except ValueError:
        raise lists from None
    if y.dtype.kind == "O":  # as a table's column may be, whatever it holds
        items = ["" if item is None else item for item in y.ravel().tolist()]
        if any(isinstance(item, list | tuple | set | np.ndarray) for item in items):
            raise lists
        are_numbers = all(isinstance(item, Real) for item in items)
        y = np.array(items if are_numbers else list(map(str, items))).reshape(y.shape)
    return y if y.dtype.kind in "US" else as_numbers(y, name)


def _read_labels(parts: list[NDArray[Any]], task: str | None, names: Sequence[str] | None) -> ArrayLabels:
    """Reads the labels of all parts as make-data does, except that a class's number stays its place in a prediction."""
    y = np.concatenate(parts)
    labels = read_labels(y, task, None if names is None else [str(name) for name in names], ASKER)
    if labels.task != CLASSES or names is not None or y.shape[1] > 1 or y.dtype.kind in "US":
        return labels
    if y.min() < 0 or (y % 1).any() or y.max() >= 2 * len(labels.names) or len(labels.names) < 2:
        return labels
    return ArrayLabels(CLASSES, [str(number) for number in range(int(y.max()) + 1)], y[:, 0].astype(np.int64))


def _digests(inputs: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.int64]:
    """Digests each case in the training cases' type, so that a copy is recognised in any other."""
    with np.errstate(invalid="ignore", over="ignore"):
        return digests_of(case.astype(dtype, copy=False) for case in inputs.transpose(0, 3, 1, 2))


def _cases_to_keep(digests: dict[str, NDArray[np.int64]], are_vectors: bool) -> tuple[dict[str, list[int]], list[str]]:
    """Each part's cases but the test cases that are copies of training cases, and a warning that names those."""
    trained = len(digests[TRAIN])
    originals = find_originals(np.concatenate(list(digests.values())).tolist(), are_vectors)
    starts = {TRAIN: 0, TEST: trained}
    parts = {part: list(range(starts[part], starts[part] + len(own))) for part, own in digests.items()}
    parts, reasons = without_copies(
        parts, originals, lambda case: f"x[{case}]" if case < trained else f"test x[{case - trained}]"
    )
    named = " ".join(reasons[:MOST_COPIES_NAMED]) + " ..." * (len(reasons) > MOST_COPIES_NAMED)
    notes = [f"Copies left out of the tests: {len(reasons):,}. {named}"] if reasons else []
    return {part: [case - starts[part] for case in cases] for part, cases in parts.items()}, notes
