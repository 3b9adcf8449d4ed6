"""The base of providers that read a `tf.data.Dataset`. Importing this module loads TensorFlow."""

import atexit
import copy
import math
import sys
import threading
import weakref
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers import geometry
from providers.base import Batch, DataProvider, Shape
from providers.digests import case_digest
from providers.errors import DataProviderException
from providers.folder import Meta
from providers.params import int_param
from providers.pickles import StrPath
from providers.pictures import PictureProvider
from providers.pixels import PixelBatch
from providers.tensorflow_import import tf

Dataset = Any

LABELS_FILE = "labels.txt"
DEFAULT_MEAN = 128.0
CHUNK = 256  # cases that TensorFlow stacks at a time
PROBED_CHUNKS = 80  # of a pass, to see whether the split moves with the seed

_BUILDING = threading.RLock()  # TensorFlow has one global seed for all threads


class TFDatasetProvider(PictureProvider):
    """Serves a `tf.data.Dataset`. An epoch is one pass over it, cut into as many batches as the range has."""

    label_names: Sequence[str] = ()

    @abstractmethod
    def make_dataset(self, seed: int) -> Dataset:
        """The training cases, or if `self.test` the test cases. Item i of a case's tuple feeds `dataIdx=i`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        tf.config.experimental.enable_op_determinism()
        if names := self.label_names or _read_label_names(Path(self.data_dir, LABELS_FILE)):
            self.batch_meta["label_names"] = list(names)
        self._batches: Iterator[Any] | None = None
        _PROVIDERS.add(self)
        self._fixes_unseeded = False
        self._keep_split_fixed()

        sample = self._sample()
        self._dims = [math.prod(part.shape[1:]) for part in sample]
        self._is_image = sample[0].ndim > 2
        self._is_8bit = self._is_image and sample[0].dtype == np.uint8
        height, width, channels = _as_images(sample[0]).shape[1:] if self._is_image else (1, 1, self._dims[0])
        stored, inner_size = (channels, height, width), self.dp_params["inner_size"]
        self.batch_meta["mirror"] = int(inner_size != 0)
        self._set_up(stored, geometry.crop_size(stored, inner_size, self.data_dir), 10 if self._is_image else None)
        self._bounds = self._batch_bounds()
        if not self.test and not _same(sample, self._sample()):
            print(
                f"Warning: the data set of {type(self).__name__} gives other cases each time that it is made with one "
                "seed, so a resumed run will not repeat an unbroken one. Build it inside make_dataset, and draw its "
                "random numbers from TensorFlow or from the seed.",
                file=sys.stderr,
            )

    @staticmethod
    def get_batch_meta(data_dir: StrPath) -> Meta:
        return {}

    @staticmethod
    def get_batch_nums(srcdir: StrPath) -> list[int]:
        return [1]

    @property
    def has_8bit_images(self) -> bool:
        return bool(self._is_8bit and not self._customised)

    def get_num_classes(self) -> int:
        if "label_names" not in self.batch_meta:
            raise DataProviderException(f"{self.data_dir}: has no {LABELS_FILE}. Write one class name on each line.")
        return super().get_num_classes()

    def get_data_dims(self, idx: int = 0) -> int:
        if idx >= len(self._dims):
            raise DataProviderException(
                f"{self._title}: a case has {len(self._dims)} parts, so dataIdx must be below that, not {idx}."
            )
        return self._dims[idx] if idx else super().get_data_dims(0)

    def get_data_shape(self, idx: int = 0) -> Shape | None:
        return super().get_data_shape(idx) if self._is_image else None

    def describe_preprocessing(self) -> dict[str, Any]:
        return super().describe_preprocessing() if self._is_image else DataProvider.describe_preprocessing(self)

    def _mean_and_offset(self) -> tuple[Any, float]:
        if self._is_image and self.dp_params["scalar_mean"] >= 0:
            return self.dp_params["scalar_mean"], 0.0
        return DEFAULT_MEAN if self._is_8bit else 0.0, 0.0

    # Batches

    def _next_matrices(self) -> Batch:
        first, *others = self._next_parts()
        epoch, batchnum = self._take_turn()
        matrices = [np.tile(part.reshape(len(part), -1), (self.data_mult, 1)).T for part in others]
        if not self._is_image:
            return epoch, batchnum, [first.reshape(len(first), -1).T, *matrices]
        placements = self._placements(len(first), self.batch_rng(epoch, batchnum))
        pixels = _as_images(first if self._is_8bit else first.astype(np.float32, copy=False))
        crops = PixelBatch(pixels, placements, self._device_mean())
        images, *matrices = self._augmented(crops, matrices, epoch, batchnum)
        return epoch, batchnum, [images if self._is_8bit else images.to_matrix(), *matrices]

    def _sample_images(self, count: int) -> NDArray[Any]:
        """A data set can only be read from its start."""
        first = self._sample()[0][:count]
        return _as_images(first) if self._is_image else first.reshape(len(first), 1, 1, -1)

    def _placements(self, images: int, rng: np.random.Generator) -> NDArray[np.int32]:
        max_top, max_left = (side - crop for side, crop in zip(self.stored_shape[1:], self.crop_size, strict=True))
        corners = geometry.crop_corners(max_top, max_left, self.multiview, None)
        views = [(*corner, mirrored) for mirrored in range(1 + self.multiview) for corner in corners]
        placements = geometry.fixed_placements(images, views)
        if not self.test:
            placements[:, 1:] = rng.integers([max_top + 1, max_left + 1, 1 + self.mirrors], size=(images, 3))
        return placements

    def _next_parts(self) -> list[NDArray[Any]]:
        bounds = self._bounds[self.batch_idx :]
        batches, self._batches = self._batches, None  # after a failure, the pass is taken up anew
        if batches is None or self.batch_idx == 0:
            sizes = [end - start for start, end in pairwise(bounds)]
            batches = iter(self._cases(bounds[0]).batch(CHUNK).rebatch(sizes))
        parts = self._read(batches, range(*bounds[:2]))
        if not parts:
            raise DataProviderException(
                f"{self._title}: ends before batch {self.curr_batchnum}, which starts at case {bounds[0]}. "
                "Shorten the range, or lower --dp-param cases."
            )
        self._batches = batches
        return parts

    def _batch_bounds(self) -> list[int]:
        """Each batch's first case, and the end of the last."""
        batches = len(self.batch_range)
        if (size := int_param(self.dp_params, "cases", 0)) > 0:
            return [size * index for index in range(batches + 1)]
        if (total := self._count_cases()) < batches:
            raise DataProviderException(f"{self._title}: {total} cases make no {batches} batches. Shorten the range.")
        return [total * index // batches for index in range(batches + 1)]

    # The data set

    @property
    def _title(self) -> str:
        return f"The {'test' if self.test else 'training'} data of {type(self).__name__} in {self.data_dir}"

    @property
    def _seed(self) -> int:
        """The seed of the present pass. All tests have the same."""
        return int(self.batch_rng(0 if self.test else self.curr_epoch, 0).integers(1, 2**31))

    def _cases(self, first: int = 0) -> Dataset:
        """The present pass from case `first` on, as tuples."""
        return self._built(self._seed).skip(first)

    def _built(self, seed: int) -> Dataset:
        with seeded(seed, self._fixes_unseeded):
            dataset = self.make_dataset(seed)
        if not isinstance(dataset, tf.data.Dataset):
            raise DataProviderException(f"{self._title}: make_dataset must return a tf.data.Dataset, not {dataset!r}.")
        specs = dataset.element_spec if isinstance(dataset.element_spec, tuple) else (dataset.element_spec,)
        if not all(isinstance(spec, tf.TensorSpec) and (spec.dtype.is_numeric or spec.dtype.is_bool) for spec in specs):
            raise DataProviderException(
                f"{self._title}: a case is {dataset.element_spec}, but must be a tuple of numeric tensors. "
                "Map it to one, such as (image, label)."
            )
        if _is_batched([spec.shape for spec in specs]):
            dataset = dataset.unbatch()
        return dataset.map(lambda *parts: parts)

    def _count_cases(self) -> int:
        dataset = self._cases()
        total = int(dataset.cardinality())
        if total == tf.data.INFINITE_CARDINALITY:
            raise DataProviderException(
                f"{self._title}: never ends. Remove its repeat(), or give a batch's size as --dp-param cases=N."
            )
        if total != tf.data.UNKNOWN_CARDINALITY:
            return total
        total, chunks = 0, iter(dataset.batch(CHUNK))
        while parts := self._read(chunks, range(total, total + CHUNK)):
            total += len(parts[0])
        return total

    def _sample(self) -> list[NDArray[Any]]:
        parts = self._read(iter(self._cases().batch(CHUNK)), range(CHUNK))
        if not parts:
            raise DataProviderException(f"{self._title}: is empty. Check --data-path and the data set.")
        if parts[0].ndim > 4:
            raise DataProviderException(
                f"{self._title}: a case has shape {parts[0].shape[1:]}, but an image is (height, width, channels). "
                "If the data set is batched, add .unbatch()."
            )
        return parts

    def _keep_split_fixed(self) -> None:
        """Keeps test cases out of training, or raises. A split that followed the epoch's seed would mix them in."""
        if self._split_moves():
            self._fixes_unseeded = True
            if self._split_moves():
                raise self._leak(
                    "picks other test cases each time that its data set is made",
                    "Split with a fixed seed, as in shuffle(n, seed=0), and use make_dataset's seed only after",
                )
        if self.test:
            return
        cuts = [_cut_shuffles(side._built(1)) for side in self._sides()]
        if all(cuts) and any(
            is_repeated and shuffle._reshuffle_each_iteration for shuffle, is_repeated in chain(*cuts)
        ):
            raise self._leak(
                "shuffles before take or skip, and so picks other test cases at each repeat()",
                "Give that shuffle reshuffle_each_iteration=False",
            )
        if self._sides_are_alike():
            raise self._leak("serves its test cases in training too", "Return other cases if self.test is true")

    def _leak(self, problem: str, cure: str) -> DataProviderException:
        return DataProviderException(f"{type(self).__name__} {problem}, so they would be trained on. {cure}.")

    def _sides(self) -> tuple["TFDatasetProvider", "TFDatasetProvider"]:
        """This provider as it is for training, and as it is for tests."""
        training, tests = copy.copy(self), copy.copy(self)
        training.test, tests.test = False, True
        return training, tests

    def _sides_are_alike(self) -> bool:
        """Whether training serves the test cases. Those that recur, or are made up from the seed, prove nothing."""
        training, tests = self._sides()
        tested = {case for case, count in Counter(tests._probe(1, chunks=1)).items() if count == 1}
        if 2 * len(tested & set(training._probe(1, chunks=1))) <= len(tested):
            return False
        return 10 * len(tested & set(training._probe(2))) > len(tested)

    def _split_moves(self) -> bool:
        training, tests = self._sides()
        seeds = [[(int(op._seed), int(op._seed2)) for op, _ in _cut_shuffles(tests._built(n))] for n in (1, 2)]
        if seeds[0] != seeds[1] and _cut_shuffles(training._built(1)):
            return True
        if tests._probe(1, chunks=1) == tests._probe(2, chunks=1):
            return False
        first, second = tests._probe(1), tests._probe(2)
        lost = {case for case, _ in first} - {case for case, _ in second}
        if not lost:
            return False
        # Augmentation changes the inputs too, but not the labels. Cases made up from the seed all change.
        is_whole = len(first) < PROBED_CHUNKS * CHUNK
        if is_whole and len(lost) < len(set(first)) and Counter(y for _, y in first) != Counter(y for _, y in second):
            return True
        with_first, with_second = (len(lost & {case for case, _ in training._probe(seed)}) for seed in (1, 2))
        return with_second > 10 * with_first

    def _probe(self, seed: int, chunks: int = PROBED_CHUNKS) -> list[tuple[int, int]]:
        """The digests of the first cases of a pass: of each whole case, and of its labels."""
        found: list[tuple[int, int]] = []
        batches = iter(self._built(seed).batch(CHUNK).take(chunks))
        while parts := self._read(batches, range(len(found), len(found) + CHUNK)):
            for first, *labels in zip(*([item.tobytes() for item in part] for part in parts), strict=True):
                found.append((case_digest(b"".join([first, *labels])), case_digest(b"".join(labels))))
        return found

    def _read(self, batches: Iterator[Any], cases: range) -> list[NDArray[Any]]:
        """The next batch's arrays, or none at the end."""
        try:
            return [part.numpy() for part in next(batches, ())]
        except tf.errors.OpError as error:
            raise DataProviderException(self._explain(error, cases)) from error

    def _explain(self, error: Any, cases: range) -> str:
        return f"{self._title}: failed near cases {cases[0]} to {cases[-1]}: {gist(error)}. Correct the data set."


_PROVIDERS: weakref.WeakSet[TFDatasetProvider] = weakref.WeakSet()


@atexit.register
def _end_passes() -> None:
    """A pass reads ahead in threads. Any that called Python while it shuts down would make the exit wait for ever."""
    for provider in _PROVIDERS:
        provider._batches = None


def gist(error: Any) -> str:
    """TensorFlow's message without the names of its nodes."""
    lines = (line.rpartition("}} ")[2].partition("[Op:")[0].strip(" .") for line in error.message.splitlines())
    return " ".join(line.strip() for line in lines if line and "[[" not in line)


def _cut_shuffles(dataset: Dataset, is_cut: bool = False, is_repeated: bool = False) -> list[tuple[Dataset, bool]]:
    """The shuffles in a pipeline that a take or skip follows, each with whether a repeat follows that."""
    kind = type(dataset).__name__.strip("_").removesuffix("Dataset")
    found = [(dataset, is_repeated)] if is_cut and kind == "Shuffle" else []
    is_repeated = kind != "Cache" and (is_repeated or (kind == "Repeat" and not is_cut))
    for source in dataset._inputs():
        found += _cut_shuffles(source, is_cut or kind in ("Take", "Skip"), is_repeated)
    return found


def _is_batched(shapes: list[Any]) -> bool:
    """Whether every first size is open, as `batch()` leaves it. So does decoding, for an image that is alone."""
    is_image = shapes[0].rank == 3 and shapes[0][1] is None
    return not is_image and all(shape.rank and shape[0] is None for shape in shapes)


def _as_images(cases: NDArray[Any]) -> NDArray[Any]:
    return cases if cases.ndim == 4 else cases[..., None]


def _same(first: list[NDArray[Any]], second: list[NDArray[Any]]) -> bool:
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def _read_label_names(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines() if path.is_file() else []
    except (OSError, UnicodeError) as error:
        raise DataProviderException(f"{path}: {error}. Save it as UTF-8 text, one class name on each line.") from error
    return [line.strip() for line in lines if line.strip()]


@contextmanager
def seeded(seed: int, fixes_unseeded: bool = False) -> Iterator[None]:
    """Makes `seed` TensorFlow's global seed, from which random ops follow, but for those that could split the data.

    TensorFlow mixes the global seed into an op's own, so `shuffle(seed=42).take(100)` would take other cases for each
    global seed. Here an op with a seed of its own draws as if there were no global one. With `fixes_unseeded`, those
    without get fixed seeds too. Ops in a mapped function, which augment the cases, always follow `seed`.
    """
    from tensorflow.python.framework import random_seed

    unseeded = count(1)

    def get_seed(own: Any) -> Any:
        if not tf.executing_eagerly() or (own is None and not fixes_unseeded):
            return usual(own)
        return random_seed.DEFAULT_GRAPH_SEED, usual(next(unseeded) if own is None else own)[1]

    with _BUILDING:
        tf.random.set_seed(seed)
        usual, random_seed.get_seed = random_seed.get_seed, get_seed
        try:
            yield
        finally:
            random_seed.get_seed = usual
