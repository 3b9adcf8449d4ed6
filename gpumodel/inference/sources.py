"""Labelled cases to score a model on: image files, or batches. Their classes are matched with the model's by name."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpumodel.errors import UserError
from gpumodel.inference.head import Head
from gpumodel.inference.model import InferenceModel
from gpumodel.inference.preprocessor import InputError
from gpumodel.inference.scores import Truth, truths_in
from gpumodel.inference.sequences import SequenceReader
from gpumodel.net.errors import quoted, suggestion
from providers import BATCH_META_FILE
from providers.datasets.cases import Case, Label
from providers.datasets.listing import Listing
from providers.datasets.sources import Reading, list_images
from providers.datasets.splitting import TEST, TRAIN, VALIDATION
from providers.datasets.stored import StoredFolder
from providers.digests import case_digest
from providers.folder import as_ranges, read_meta
from providers.recipe import Recipe, case_data, stored_pixels
from providers.sequences import Numbers, SequenceDataProvider, SequenceForm
from providers.tasks import CLASSES, LABELS, REGRESSION

LeaveOut = Callable[[object], None]


class Labelled(NamedTuple):
    name: str
    image: NDArray[Any]
    truth: Truth
    is_trained_on: bool


@dataclass(frozen=True)
class LabelledSet:
    title: str
    cases: Iterable[Labelled]
    count: int | None  # if known beforehand
    unannotated: Sequence[int]  # the model's labels of which the data says nothing
    is_answered: bool = False  # in place of its image, each case has the model's answer


class TrainingCases:
    """Tells the cases that a run trained on from new ones, wherever they lie and whatever they are called.

    A checkpoint has their digests if its data recorded them. Otherwise the run's batches are read.
    """

    def __init__(self, model: InferenceModel) -> None:
        self.doubt = ""  # why they could not be told apart
        self._model = model
        self._recorded = model.trained.training_digests
        self._batches = model.checkpoint.op.get_value("train_batch_range")

    @property
    def warnings(self) -> list[str]:
        warning = f"The checkpoint does not record its training cases, so any among these count. {self.doubt}"
        return [warning] if self.doubt else []

    def has(self, data: NDArray[Any] | bytes) -> bool:
        """Tells whether the run trained on a case, given as a batch stores it: a JPEG, or its values plane by plane."""
        return case_digest(data) in self._digests

    def has_in_batch(self, data: NDArray[Any] | bytes, folder: Path, batch: int) -> bool:
        """Like `has`, but in the run's own folder the batch's number tells, which spares reading the others.

        Recorded digests are surer, but not for vectors: two of those can be alike by chance.
        """
        own = self._model.trained.data_path
        goes_by_number = self._recorded is None or not self._model.preprocessor.takes_images
        if goes_by_number and own and own.exists() and own.samefile(folder):
            return batch in self._batches
        return self.has(data)

    @cached_property
    def _digests(self) -> set[int]:
        if self._recorded is not None:
            return set(self._recorded.tolist())
        if not self._model.checkpoint.model_state["train_outputs"]:  # an imported model
            return set()
        if (path := self._model.trained.data_path) is None:
            self.doubt = "The run had no data folder."
            return set()
        try:
            folder = StoredFolder(path)
            cases = (case.data for number in self._batches for case in folder.cases(number))
            return {case_digest(data[0] if isinstance(data, list) else data) for data in cases}
        except UserError as error:
            self.doubt = str(error)
            return set()


def from_path(
    model: InferenceModel,
    src: Path | None,
    batches: Sequence[int] | None,
    table: Reading,
    trained: TrainingCases,
    leave_out: LeaveOut,
) -> LabelledSet:
    """Reads a folder of classes' folders, a CSV file or a batch folder. Without `src`, the run's own test batches."""
    if src is None:
        folder = model.trained.data_path
        if not (folder and (folder / BATCH_META_FILE).is_file()):
            problem = f"The run's data, {folder}, is not there" if folder else "The run had no data folder"
            raise InputError(f"{problem}. Name the images or batches to score it on.")
        batches = batches or model.checkpoint.op.get_value("test_batch_range")
        return from_batches(model, folder, batches, trained, leave_out)
    if not src.exists():
        raise InputError(f"{src}: no such file or folder. Check the path.")
    if (src / BATCH_META_FILE).is_file():
        return from_batches(model, src, batches, trained, leave_out)
    if model.trained.cutting:
        raise InputError(f"{src} is no folder of sequences. Make one with providers.save_sequences.")
    if batches:
        raise InputError(f"--test-range picks batches, but {src} has no {BATCH_META_FILE}. Leave it out.")
    listing = list_images(src, Reading(CLASSES) if src.is_dir() else replace(table, task=model.task))
    return from_files(model, src, listing, trained, leave_out)


def refuse_output_among_classes(out: Path, src: Path | None, cure: str) -> None:
    """A result there would be taken for a class, or for one of its images, the next time."""
    if src and src.is_dir() and not (src / BATCH_META_FILE).is_file() and out.resolve().is_relative_to(src.resolve()):
        raise InputError(f"{out} would lie among the classes in {src}. {cure}")


def from_files(
    model: InferenceModel, src: Path, listing: Listing, trained: TrainingCases, leave_out: LeaveOut
) -> LabelledSet:
    """Reads labelled image files. Of a folder or table with parts, it takes the one that make-data would test on."""
    part = next((name for name in (VALIDATION, TEST) if name in listing.parts), TRAIN)
    places = [place for place, own in enumerate(listing.parts) if own == part]
    translate = LabelTranslator(model.head, listing.labelling.task, listing.labelling.names, src)
    files = [listing.files[place] for place in places]
    truths = [translate(listing.labelling.labels[place]) for place in places]
    images = model.preprocessor.decode(files, leave_out)
    model.preprocessor.require_recipe()  # before the work begins
    for reason in listing.left_out:
        leave_out(reason)

    def cases() -> Iterator[Labelled]:
        for place, stored, image in images:
            is_trained_on = trained.has(case_data(stored))
            yield Labelled(str(files[place]), image, truths[place], is_trained_on)

    return LabelledSet(
        str(src) if part == TRAIN else f"the {part} part of {src}", cases(), len(files), translate.unannotated
    )


def from_batches(
    model: InferenceModel, src: Path, batches: Sequence[int] | None, trained: TrainingCases, leave_out: LeaveOut
) -> LabelledSet:
    if model.trained.cutting:
        return _from_sequence_folder(model, src, batches)
    folder = StoredFolder(src)
    parts = folder.parts(batches)
    if TEST not in parts:
        raise InputError(f"{src} does not say which batches are for testing. Name them with --test-range.")
    is_matrices = "dims" in folder.meta
    if not is_matrices and model.preprocessor.mean is None:
        raise InputError(
            f"{model.checkpoint.source} does not record what its provider did to the images, so it cannot be scored "
            "here. `gpumodel train --test-only` runs the provider itself."
        )
    stored = folder.meta["dims"][0] if is_matrices else folder.meta["num_vis"]
    if stored != model.preprocessor.shape.size:
        raise InputError(
            f"{src} has cases of {stored:,} values, but the model takes {model.input_shape}. Give batches like the "
            "run's, or the image files."
        )
    _require_same_fitting(model, folder)
    names = folder.meta["label_names"]
    if not names or (not model.head.has_names and list(model.trained.preprocessing.class_names) in ([], names)):
        names = model.head.names  # there is nothing to go by but the numbers
    translate = LabelTranslator(model.head, model.task if is_matrices else folder.task, names, src)

    def cases() -> Iterator[Labelled]:
        for number in parts[TEST]:
            for place, case in enumerate(folder.cases(number)):
                name = str(case.extras.get("paths") or f"data_batch_{number}[{place}]")
                truth = translate(_matrix_label(case, model.task) if is_matrices else case.label)
                data = case.data[0] if is_matrices else case.data
                if not place and not isinstance(data, bytes):
                    model.preprocessor.check_scale(data)
                if truth or model.task != CLASSES:
                    yield Labelled(name, case_image(model, data), truth, trained.has_in_batch(data, src, number))
                else:
                    leave_out(f"{name}: has no label.")

    title = f"batch{'es' * (len(parts[TEST]) > 1)} {as_ranges(parts[TEST])} of {src}"
    return LabelledSet(title, cases(), None, translate.unannotated)


def _from_sequence_folder(model: InferenceModel, src: Path, batches: Sequence[int] | None) -> LabelledSet:
    """Without `batches` it takes all, but those that the run trained on."""
    reader, meta, own = SequenceReader(model), read_meta(src), model.trained.data_path
    form = SequenceForm.from_meta(meta, str(src / BATCH_META_FILE))
    if (form.step_size, form.task) != (reader.form.step_size, reader.form.task):
        problem = f"has {form.step_size} values a step, for the task {form.task}"
        raise InputError(
            f"{src} {problem}. Give sequences like the run's: {reader.form.step_size}, {reader.form.task}."
        )
    provider = SequenceDataProvider(str(src), batches and list(batches), test=True)
    is_own = own and own.exists() and own.samefile(src)
    trained = model.checkpoint.op.get_value("train_batch_range") if is_own else ()
    task = LABELS if model.task == LABELS else form.task
    translate = LabelTranslator(model.head, task, list(map(str, meta["label_names"])), src)

    def cases() -> Iterator[Labelled]:
        for number in provider.batch_range:
            batch, where = provider.whole_batch(number, "sequences", "labels"), provider.get_data_file_name(number)
            sequences, labels = form.checked(batch["sequences"], batch["labels"], where)
            for case in _answered(model, f"data_batch_{number}", sequences, labels, number in trained):
                yield case._replace(truth=translate(list(case.truth)))

    title = f"batch{'es' * (len(provider.batch_range) > 1)} {as_ranges(provider.batch_range)} of {src}"
    return LabelledSet(title, cases(), None, translate.unannotated, is_answered=True)


def from_sequences(model: InferenceModel, x: Any, y: Any) -> LabelledSet:
    reader = SequenceReader(model)
    cases = _answered(model, "x", *reader.form.checked(reader.checked(x), y, "x"), is_trained_on=False)
    return LabelledSet("x", cases, None, (), is_answered=True)


def _answered(
    model: InferenceModel, title: str, sequences: list[Numbers], labels: list[Numbers], is_trained_on: bool
) -> Iterator[Labelled]:
    """A sequence with one label counts once, by its last answer. With a label at each step, every answer counts."""
    reader = SequenceReader(model)
    for place, (prediction, own) in enumerate(zip(reader.predict(sequences), labels, strict=True)):
        steps = reader.answered_steps(len(own))
        truths = truths_in(own[steps.start :: steps.step].astype(float), model.task, len(model.class_names))
        for step, values, truth in zip(steps, prediction.values[-len(steps) :], truths, strict=True):
            yield Labelled(f"{title}[{place}]" + f" step {step}" * (len(own) > 1), values, truth, is_trained_on)


def _require_same_fitting(model: InferenceModel, folder: StoredFolder) -> None:
    """Refuses batches that were fitted otherwise, since the model's own recipe can no longer be applied to them."""
    description, own = folder.meta.get("recipe"), model.trained.preprocessing.recipe
    if not (description and own):
        return
    theirs = Recipe.from_description(description)
    if not own.agrees_with(replace(theirs, jpeg_quality=own.jpeg_quality)):
        key = next(key for key, value in asdict(own).items() if key != "jpeg_quality" and value != getattr(theirs, key))
        raise InputError(
            f"{folder.path} has images that were made with {key} {getattr(theirs, key)}, but the model's had "
            f"{getattr(own, key)}. Give the image files, or batches that were made like the run's."
        )


def case_image(model: InferenceModel, data: Any) -> NDArray[Any]:
    """Gives (height, width, channels) for a case as a batch stores it."""
    if isinstance(data, bytes):
        return stored_pixels(data)
    shape = model.preprocessor.shape
    image: NDArray[Any] = data.reshape(shape.channels, shape.height, shape.width).transpose(1, 2, 0)
    return image


def _matrix_label(case: Case, task: str) -> Label:
    """Reads matrix 1, which holds a class's number, marks at the classes, or targets."""
    values = case.data[1].tolist() if len(case.data) > 1 else []
    if task == REGRESSION or (task == CLASSES and len(values) == 1):
        return values
    if task == CLASSES and values:
        return values.index(max(values))
    return [number for number, value in enumerate(values) if value > 0.5]


def _are_words(names: Sequence[str]) -> bool:
    """Whether several targets have names that say more than their places."""
    return len(names) > 1 and not all(name[-1:].isdigit() for name in names)


class LabelTranslator:
    """Turns a source's label into a truth in the model's order of classes or targets."""

    def __init__(self, head: Head, task: str, names: Sequence[str], src: Path) -> None:
        self._src, self._names = src, names
        self._is_regression = head.task == REGRESSION
        if self._is_regression != (task == REGRESSION):
            raise InputError(f"{src} is labelled for the task {task}, but the model's is {head.task}. Give other data.")
        self._is_in_order = list(names) == head.names[: head.named]  # then even two classes of one name are clear
        self._numbers = {title: number for number, title in enumerate(head.titles)}
        self._repeated = {name for own in (names, head.names) for name, count in Counter(own).items() if count > 1}
        is_partial = head.task == task == LABELS and not self._is_in_order
        self.unannotated = [self._numbers[title] for title in set(head.titles).difference(names)] if is_partial else []
        self._order: Sequence[int] = range(len(head.names))
        if not self._is_regression or list(names) == head.names:
            return
        if sorted(names) == sorted(head.titles):
            places = {name: place for place, name in enumerate(names)}
            self._order = [places[title] for title in head.titles]
        elif (
            len(names) != len(head.names)
            or set(names) & set(head.names)
            or (_are_words(names) and _are_words(head.names))
        ):
            raise InputError(f"{src} has the targets {list(names)}, but the model predicts {head.titles}. Match them.")

    def __call__(self, label: Label) -> Truth:
        values = [] if label is None else label if isinstance(label, list) else [label]
        if not self._is_regression:
            return [self._class_number(value) for value in values]
        if len(values) != len(self._order):
            raise InputError(f"{self._src}: a case has {len(values)} targets, not {len(self._order)}. Give other data.")
        return [float(values[place]) for place in self._order]

    def _class_number(self, label: float) -> int:
        if label % 1 or not 0 <= label < len(self._names):
            raise InputError(f"{self._src}: the label {label:g} is none of its {len(self._names)} classes. Correct it.")
        if self._is_in_order:
            return int(label)
        name = self._names[int(label)]
        if name in self._repeated:
            titles = [quoted(title) for title in self._numbers if title.startswith(f"{name} (")]
            cure = f"Call it {' or '.join(titles)}." if titles else "Give each class a name of its own."
            raise InputError(f"{self._src}: more than one class is called {quoted(name)}, so which is meant? {cure}")
        if name not in self._numbers:
            raise InputError(f"{self._src}: the model has no class {quoted(name)}; {suggestion(name, self._numbers)}")
        return self._numbers[name]
