"""The provider of TFRecord files. Importing this module loads TensorFlow."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from providers.datasets.splitting import TEST, TRAIN, VALIDATION, parts_named_in
from providers.decoding import UnreadableImage
from providers.errors import DataProviderException
from providers.folder import alphanum_key
from providers.recipe import Recipe
from providers.tensorflow_dataset import CHUNK, Dataset, TFDatasetProvider, gist, seeded
from providers.tensorflow_examples import ExampleParser
from providers.tensorflow_import import tf

LEAST_SHUFFLED_RECORDS, SHUFFLED_BYTES = 10_000, 1 << 29  # the shuffle buffer has room for the greater
RECORD_OVERHEAD = 1000  # bytes, roughly, for the tensors that hold it there
FILES_AT_A_TIME = 128
GZIP_MAGIC = b"\x1f\x8b\x08"

OTHER_FILES = (".json", ".txt", ".csv", ".idx", ".index", ".md", ".py", ".cfg")

_CURE = "name the files with --dp-param 'train=PATTERN' --dp-param 'test=PATTERN'"


class TFRecordProvider(TFDatasetProvider):
    """Serves files of `tf.train.Example`, whose names tell the training files from the test files."""

    def make_dataset(self, seed: int) -> Dataset:
        return self._parsed(self._records(seed))

    def _cases(self, first: int = 0) -> Dataset:
        """The present pass from case `first` on. Unless a subclass has its own data set, skipping decodes nothing."""
        if self._replaces(TFRecordProvider, "make_dataset"):
            return super()._cases(first)
        return self._parsed(self._records(self._seed).skip(first))

    def _keep_split_fixed(self) -> None:
        """Checks only a subclass's own data set, since otherwise the files fix the split."""
        if self._replaces(TFRecordProvider, "make_dataset"):
            super()._keep_split_fixed()

    def _usual_recipe(self) -> Recipe | None:
        usual, own = super()._usual_recipe(), self._parser.recipe
        return own if usual and own and usual.agrees_with(own) else usual

    def _count_cases(self) -> int:
        if self._replaces(TFRecordProvider, "make_dataset"):
            return super()._count_cases()
        total = sum(map(_count_records, self._files))
        if not self.test and total > self._buffer_size:
            self._check_mixed()
        return total

    def _check_mixed(self) -> None:
        """Refuses records in an order that the buffer cannot undo: an epoch would then start without many classes."""
        records = self._records(self._seed).map(lambda file, number, record: record).batch(CHUNK)
        with suppress(tf.errors.OpError):  # a bad record is named when it is served
            classes = [number for chunk in records for number in self._parser.classes(chunk)]
            start, shares = set(classes[: self._buffer_size // 10]), Counter(classes)
            missing = sum(count for number, count in shares.items() if number not in start)
            by_chance = sum(
                count * (1 - count / len(classes)) ** (self._buffer_size // 10) for count in shares.values()
            )
            if missing > by_chance + len(classes) / 5:
                raise DataProviderException(
                    f"{self._title}: its records are sorted by class, and too many to mix while reading, so the net "
                    "would learn one class after the other. Write them in a random order."
                )

    def _parsed(self, records: Dataset) -> Dataset:
        parse = self._parser
        as_case = tf.autograph.experimental.do_not_convert(lambda file, number, record: parse(record))
        return records.map(as_case, num_parallel_calls=tf.data.AUTOTUNE)

    def _records(self, seed: int) -> Dataset:
        """A data set of (file, number, record)."""
        order = range(len(self._files)) if self.test else np.random.default_rng(seed).permutation(len(self._files))
        files = [self._files[index] for index in order]
        records = tf.data.Dataset.from_tensor_slices((list(map(str, files)), list(map(_compression, files))))
        if self.test:
            return records.flat_map(_numbered_records)
        with seeded(seed):
            return records.interleave(_numbered_records, FILES_AT_A_TIME).shuffle(self._buffer_size, seed)

    def _explain(self, error: Any, cases: range) -> str:
        """Names the record that failed. TensorFlow does not, so those in question are parsed again one by one."""
        try:
            for file, number, record in self._records(self._seed).skip(cases.start).take(len(cases) + CHUNK):
                try:
                    self._parser(record)
                except (tf.errors.OpError, UnreadableImage) as cause:
                    reason = cause if isinstance(cause, UnreadableImage) else f"{gist(cause)}. Correct or remove it."
                    return f"{file.numpy().decode()}, record {int(number)}: {reason}"
        except tf.errors.OpError:
            for path in self._files:
                _count_records(path)  # raises for the damaged file
        return super()._explain(error, cases)

    @cached_property
    def _files(self) -> list[Path]:
        part = TEST if self.test else TRAIN
        if files := self._files_by_part[part]:
            return files
        words = "val or test" if self.test else "train"
        wanted = f"matches {self.dp_params[part]!r}" if part in self.dp_params else f"has {words} in its path"
        raise DataProviderException(
            f"{self.data_dir}: no file in this folder {wanted}, and is not for {'training' if self.test else 'tests'} "
            f"too. Check --data-path, or name the files with --dp-param '{part}=PATTERN'."
        )

    @cached_property
    def _files_by_part(self) -> dict[str, list[Path]]:
        return find_record_files(Path(self.data_dir), self.dp_params)

    @cached_property
    def _first_records(self) -> tuple[list[bytes], Path]:
        """Some records from the start of each file, and the first one's file.

        Tests learn from the training files too, if those are there, so that both have one shape.
        """
        for files in self._files_by_part[TRAIN], self._files:
            chosen = files[:: len(files) // CHUNK + 1]
            found = [(record, path) for path in chosen for record in _head(path, CHUNK // len(chosen))]
            if found:
                return [record for record, _ in found], found[0][1]
        raise DataProviderException(f"{self._files[0]}: holds no records. Write it again.")

    @cached_property
    def _parser(self) -> ExampleParser:
        records, path = self._first_records
        return ExampleParser(records, self.dp_params, str(path))

    @cached_property
    def _buffer_size(self) -> int:
        records, _ = self._first_records
        return max(
            LEAST_SHUFFLED_RECORDS, SHUFFLED_BYTES * len(records) // sum(len(own) + RECORD_OVERHEAD for own in records)
        )


def _head(path: Path, count: int) -> list[bytes]:
    try:
        return [record.numpy() for record in _open(path).take(count)]
    except tf.errors.OpError as error:
        raise _damaged(path, error) from error


def _holds_records(path: Path) -> bool:
    try:
        return bool(_head(path, 1))
    except DataProviderException:
        return False


def _compression(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return "GZIP" if file.read(len(GZIP_MAGIC)) == GZIP_MAGIC else ""
    except OSError as error:
        raise DataProviderException(f"{path}: {error.strerror}. Check --data-path.") from error


def _open(path: Path) -> Dataset:
    return tf.data.TFRecordDataset(str(path), _compression(path))


def _numbered_records(file: Any, compression: Any) -> Dataset:
    return tf.data.TFRecordDataset(file, compression).enumerate().map(lambda number, record: (file, number, record))


def _count_records(path: Path) -> int:
    try:
        return sum(len(chunk) for chunk in _open(path).batch(CHUNK))
    except tf.errors.OpError as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Any) -> DataProviderException:
    return DataProviderException(f"{path}: is damaged, or no TFRecord file ({gist(error)}). Replace or remove it.")


def find_record_files(folder: Path, params: Mapping[str, Any]) -> dict[str, list[Path]]:
    """The files for TRAIN and for TEST: those that a pattern in `params` matches, or else by their names."""
    chosen = {part: _matching(folder, params[part], part) for part in (TRAIN, TEST) if params.get(part)}
    if len(chosen) < 2:
        taken = {path.resolve() for files in chosen.values() for path in files}
        found = [*_matching(folder, "*"), *_matching(folder, "[!.]*/*")]
        free = [path for path in found if path.suffix.lower() not in OTHER_FILES and path.resolve() not in taken]
        chosen = _by_names(folder, free, chosen.get(TRAIN)) | chosen
    trained = {path.resolve() for path in chosen[TRAIN]}
    for path in chosen[TEST]:
        if path.resolve() in trained:
            raise DataProviderException(f"{path}: would be both trained and tested on. Keep it to one, and {_CURE}.")
    return {part: sorted(files, key=lambda path: alphanum_key(str(path))) for part, files in chosen.items()}


def _matching(folder: Path, pattern: str, part: str = "") -> list[Path]:
    try:
        return [path for path in folder.glob(pattern) if path.is_file() and not path.name.startswith(".")]
    except (NotImplementedError, ValueError) as error:
        raise DataProviderException(f"--dp-param {part}={pattern}: give a pattern inside --data-path.") from error


def _by_names(folder: Path, files: list[Path], given_training: list[Path] | None) -> dict[str, list[Path]]:
    """Sorts files into parts by name. train_val is trained on if nothing else is, and then only `test` is left."""
    parts = _parts_of(folder, files)

    def named(*wanted: str) -> list[Path]:
        return [path for path in files if parts[path] == set(wanted)]

    train = given_training or named(TRAIN) or named(TRAIN, VALIDATION)
    for path in files if train and not given_training else ():
        if not parts[path] and _holds_records(path):
            raise DataProviderException(
                f"{path}: holds records, but its name gives no part. Rename it, move it away, or {_CURE}."
            )
    if any(VALIDATION in parts.get(path, parts_named_in(path.name)) for path in train):
        return {TRAIN: train, TEST: named(TEST)}
    return {TRAIN: train, TEST: named(VALIDATION) or named(VALIDATION, TEST) or named(TEST)}


def _parts_of(folder: Path, files: list[Path]) -> dict[Path, set[str]]:
    """What each file's name says, narrowed or replaced by what its folder's says."""
    own = {path: parts_named_in(path.name) for path in files}
    parts = {}
    for path in files:
        outer = parts_named_in(path.parent.name) if path.parent != folder else set()
        parts[path] = own[path] & outer or own[path] or outer
        is_contradicted = len(outer) == 1 and not outer & parts[path] and TRAIN in outer | parts[path]
        # "test_run/" says nothing if it holds both train.tfrecord and test.tfrecord.
        if is_contradicted and not any(other.parent == path.parent and own[other] & outer for other in files):
            raise DataProviderException(f"{path}: its name and its folder's give two parts. Rename one, or {_CURE}.")
        if {TRAIN, TEST} <= parts[path] and own[path]:
            raise DataProviderException(f"{path}: is named for both training and tests. Rename it, or {_CURE}.")
    return parts
