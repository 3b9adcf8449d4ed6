"""`Model`, and `load`."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.api import pixelwise
from gpumodel.api.evaluation import Evaluation, from_arrays
from gpumodel.api.weights import with_biases, with_weights
from gpumodel.checkpoint import load_checkpoint, load_for_use, take_snapshot
from gpumodel.experiments.summary import Summary, planning_target
from gpumodel.inference import DeviceName, InferenceModel, InputError, PrecisionName, StrPath, TrainedNet
from gpumodel.inference.evaluation import Examination, LeftOut
from gpumodel.inference.explanation import Explainer
from gpumodel.inference.head import THRESHOLD, Prediction
from gpumodel.inference.mistakes import MOST_COUNT, USUAL_COUNT
from gpumodel.inference.model import Inputs, ViewsName
from gpumodel.inference.pixelwise.evaluation import PixelExamination
from gpumodel.inference.pixelwise.tiling import Tiler
from gpumodel.inference.predictor import Floats
from gpumodel.inference.scores import Columns
from gpumodel.inference.sequences import SequenceReader
from gpumodel.inference.sources import TrainingCases, from_path, refuse_output_among_classes
from gpumodel.interop.export import FORMATS, Destination, exportable_from
from gpumodel.interop.export.model import InputType
from gpumodel.show.evaluation_page import write_page
from gpumodel.show.masks import write_pixel_page
from providers.datasets.sources import Reading
from providers.decoding import UnreadableImage
from providers.outputs import OutputPath
from providers.paths import expand_home, find_files

if TYPE_CHECKING:
    from gpumodel.interop.export.int8 import Int8Report

PICKLE_VERSION = 1


class Model(InferenceModel):
    """A trained net, from `load` or `train`. Threads may share it."""

    def predict(self, x: Inputs, multiview: bool = False, tta: ViewsName | None = None) -> Prediction:
        """Predicts arrays. `tta` names the views to average, as --tta does; by default, those of the run's tests.

        A net that was trained on sequences takes a list of them, and gives its answer after each one's last step.
        One that predicts each pixel takes pictures of any one size.
        """
        if self.trained.preprocessing.pixelwise:
            return pixelwise.predict_arrays(Tiler(self, tta, multiview), x)
        if not self.trained.cutting or isinstance(x, Mapping):
            return super().predict(x, multiview, tta)
        self.preprocessor.choose_views(multiview, tta)
        reader = SequenceReader(self)
        return reader.predict_last(reader.checked(x))

    def predict_steps(self, sequences: Sequence[ArrayLike] | ArrayLike) -> list[Prediction]:
        """Gives, for each sequence, the answer after each of its pieces; with `each_step`, after each of its steps."""
        reader = SequenceReader(self)
        return reader.predict(reader.checked(sequences))

    def predict_files(
        self,
        paths: StrPath | Iterable[StrPath],
        multiview: bool = False,
        on_unreadable: Callable[[UnreadableImage], None] | None = None,
        tta: ViewsName | None = None,
    ) -> Iterator[tuple[list[Path], Prediction]]:
        """Predicts image files and folders: some hundreds at a time, or masks and pictures one by one.

        Without `on_unreadable`, a bad file raises.
        """
        if not self.trained.preprocessing.pixelwise:
            return super().predict_files(paths, multiview, on_unreadable, tta)
        files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        return pixelwise.predict_each(Tiler(self, tta, multiview), files, on_unreadable)

    def predict_picture(self, picture: ArrayLike | StrPath, tta: ViewsName | None = None) -> NDArray[np.uint8]:
        """Gives the class numbers, or the picture, that `gpumodel predict` writes. It keeps no probabilities."""
        return pixelwise.predict_one(Tiler(self, tta), picture)

    def evaluate(
        self,
        x: ArrayLike | StrPath | None = None,
        y: ArrayLike | StrPath | None = None,
        *,
        page: StrPath | None = None,
        worst: int = USUAL_COUNT,
        include_training: bool = False,
        threshold: float = THRESHOLD,
        multiview: bool = False,
        tta: ViewsName | None = None,
        force: bool = False,
        **table: Any,
    ) -> Evaluation:
        """Scores arrays, or what `gpumodel evaluate` does: a folder, a CSV file, or else the run's test batches.

        `page` names an HTML file for the scores and the `worst` mistakes. Files that the run trained on are left out,
        and such arrays are warned of, unless `include_training`. `table` says how to read a CSV file, such as
        `path_column="file"`. For a net that predicts each pixel, `y` has the masks or targets, as arrays or a folder.
        """
        if not 0 <= worst <= MOST_COUNT or not 0 < threshold < 1:
            raise InputError(f"Give worst from 0 to {MOST_COUNT}, and a threshold between 0 and 1.")
        src = expand_home(x) if isinstance(x, str | os.PathLike) else None
        out = None if page is None else self._page_output(expand_home(page), src, force)
        if self.trained.preprocessing.pixelwise:
            return self._evaluate_pixels(Tiler(self, tta, multiview), x, y, out, worst, include_training)
        if (x is None or src is not None) != (y is None) or isinstance(y, str | os.PathLike):
            raise InputError("Give arrays x and y, or a folder or a CSV file without y.")
        options, views = Reading(**table_values(table)), self.preprocessor.choose_views(multiview, tta)
        trained, left_out = TrainingCases(self), LeftOut(warnings.warn)
        if x is None or isinstance(x, str | os.PathLike) or y is None:
            source = from_path(self, src, None, options, trained, left_out)
        else:
            source = from_arrays(self, x, y, trained)
        with_training = include_training or y is not None
        examination = Examination(self, Columns(self.head, 1, threshold), source, left_out, with_training, worst)
        for _ in examination.run(views, "include_training=True"):
            pass
        notes = trained.warnings
        if examination.trained_on and with_training and not include_training:
            notes.append(f"The run trained on {examination.trained_on:,} of these cases, so the scores flatter it.")
        for note in notes:
            warnings.warn(note, stacklevel=2)
        if out:
            write_page(out, examination, notes)
        return Evaluation.of(examination)

    def _evaluate_pixels(
        self, tiler: Tiler, x: object, y: object, page: OutputPath | None, worst: int, include_training: bool
    ) -> Evaluation:
        pairs = pixelwise.pairs_from(tiler, x, y)
        with_training = include_training or not isinstance(pairs.found[0].picture, Path)
        examination = PixelExamination(tiler, pairs, LeftOut(warnings.warn), with_training, worst if page else 0)
        examination.run("include_training=True")
        if examination.trained_on and with_training and not include_training:
            note = f"The run trained on {examination.trained_on:,} of these pictures, so the scores flatter it."
            warnings.warn(note, stacklevel=3)
        if page:
            write_pixel_page(page, examination)
        return Evaluation.of_pixels(examination)

    def _page_output(self, page: Path, src: Path | None, force: bool) -> OutputPath:
        if page.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"page={str(page)!r} is to be an HTML file. End its name in .html.")
        refuse_output_among_classes(page, src, "Name a page outside it.")
        return OutputPath(page, "Model.evaluate", force=force, inputs=filter(None, [src]), force_option="force=True")

    def explain(self, x: ArrayLike, outputs: int | Sequence[int] | None = None) -> Floats:
        """Gives each case's Grad-CAM, as (cases, height, width) over the centre crop that the net sees.

        `outputs` is the number of the class, label or target, for all cases or for each; by default the largest.
        A net without feature maps gives the gradient times the input, which for vectors is (cases, values).
        """
        if self.trained.preprocessing.pixelwise:
            raise InputError("The net has an answer for each pixel, which shows by itself where it comes from.")
        explainer, images, count = Explainer(self), self.preprocessor.images(x), len(self.class_names)
        wanted = np.asarray(self.predict(x).classes if outputs is None else outputs)
        if not len(images) or wanted.shape not in ((), (len(images),)) or not np.isin(wanted, range(count)).all():
            raise InputError(
                f"Give one or more cases, and outputs from 0 to {count - 1}: one for all, or one for each."
            )
        numbers, size = np.broadcast_to(wanted, len(images)).tolist(), self.chunk_size
        parts = (slice(start, start + size) for start in range(0, len(images), size))
        return np.concatenate([explainer.relevance(images[part], numbers[part]) for part in parts])

    def export(
        self,
        path: StrPath,
        *,
        format: str | None = None,
        outputs: Sequence[str] = (),
        input_type: InputType | None = None,
        int8: bool = False,
        data: ArrayLike | StrPath | None = None,
        force: bool = False,
    ) -> "Int8Report | None":
        """Writes what `gpumodel export` does, with the same options. The path's ending names the format.

        `int8` calibrates on `data`, which is cases or a folder of them, or else on the run's own data. It gives a
        report of what the rounding changed.
        """
        if format not in (None, *FORMATS) or input_type not in (None, *get_args(InputType)):
            raise InputError(f"Give a format of {', '.join(FORMATS)}, and an input_type of uint8 or float32.")
        if data is not None and not int8:
            raise InputError("data is for calibrating an export in 8 bits. Give int8=True, or leave it out.")
        if int8 and data is None and not ((own := self.trained.data_path) and own.is_dir()):
            raise InputError(
                "int8 needs cases to calibrate on, and the run kept none. Give data= an array or a folder."
            )
        cases = expand_home(data) if isinstance(data, str | os.PathLike) else data
        destination = Destination(expand_home(path), format, force, [cases] if isinstance(cases, Path) else [])
        checkpoint = self.checkpoint if self.trained.notes else self.trained.converted()
        exportable = exportable_from(checkpoint, [outputs] if isinstance(outputs, str) else outputs, input_type)
        for note in exportable.notes:
            warnings.warn(note, stacklevel=2)
        if not int8:
            destination.write(exportable)
            return None
        from gpumodel.interop.export.int8 import write_int8  # it loads ONNX

        return write_int8(self, exportable, destination, cases, warnings.warn)

    def summary(self) -> Summary:
        """Gives the table of `gpumodel summary`: each layer's shape, parameters, FLOPs and memory."""
        target = planning_target(self.device_options, self.trained.precision)
        return Summary(self.net, self.trained.layers, target, self.minibatch)

    def set_weights(self, layer: str, values: ArrayLike, index: int = 0) -> None:
        """Replaces what `weights` gives, and its average if predictions use one. No file changes before `save`."""
        checkpoint = with_weights(self.trained, self._trainable(layer, index), index, values)
        self._take(TrainedNet(checkpoint, self.trained.data_path))

    def set_biases(self, layer: str, values: ArrayLike) -> None:
        """Replaces what `biases` gives, as `set_weights` does."""
        self._take(TrainedNet(with_biases(self.trained, self._trainable(layer), values), self.trained.data_path))

    def checkpoint_bytes(self) -> bytes:
        """Gives the content of a checkpoint file, also for a model of cuda-convnet's."""
        checkpoint, file = self.trained.converted(), io.BytesIO()
        take_snapshot(checkpoint.model_state, checkpoint.op, checkpoint.progress).write(file)
        return file.getvalue()

    def __getstate__(self) -> dict[str, Any]:
        """Gives plain values round the bytes of a checkpoint file, which later releases can read too."""
        checkpoint, data_path = self.checkpoint, self.trained.data_path
        return {
            "version": PICKLE_VERSION,
            "checkpoint": self.checkpoint_bytes(),
            "path": checkpoint.path and str(checkpoint.path),
            "is_best": checkpoint.is_best,
            "data_path": data_path and str(data_path),
            "histories": self._outputs,
            "choices": self._choices,
            "output": self.output_layer,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != PICKLE_VERSION:
            raise InputError(f"The pickled model has format {state['version']!r}. Upgrade gpumodel.")
        with TemporaryDirectory(prefix="gpumodel-") as folder:
            (file := Path(folder, "pickled model")).write_bytes(state["checkpoint"])
            checkpoint = load_checkpoint(file)
        path, data_path = (state[key] and Path(state[key]) for key in ("path", "data_path"))
        trained = TrainedNet(replace(checkpoint, path=path, is_best=state["is_best"]), data_path)
        super().__init__(trained, state["choices"], state["output"])
        self._outputs = state["histories"]


def table_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the caller's options for a CSV file the types that they have on the command line."""
    forms: dict[str, Callable[[Any], Any]] = {
        "image_dir": expand_home,
        "label_columns": lambda columns: [str(column) for column in np.atleast_1d(columns)],
    }
    return {name: forms.get(name, str)(value) for name, value in given.items() if value is not None}


def load(
    path: StrPath,
    *,
    device: DeviceName = "auto",
    precision: PrecisionName | None = None,
    threads: int = 0,
    gpu: int | None = None,
    output: str | None = None,
    data_path: StrPath | None = None,
    data_provider: str | None = None,
) -> Model:
    """Opens a checkpoint, ours or cuda-convnet's, or a run folder's best, or if it has none its newest.

    `output` names the layer to predict with, if several have a cost. cuda-convnet's checkpoints take their mean and
    class names from the run's data; `data_path` and `data_provider` stand in for the stored ones.
    """
    device_options = {"device": device, "precision": precision, "threads": threads, "gpu": gpu}
    folder = None if data_path is None else expand_home(data_path)
    return open_model(path, device_options, output, folder, data_provider)


def open_model(
    path: StrPath,
    device_options: Mapping[str, object],
    output: str | None = None,
    data_path: Path | None = None,
    data_provider: str | None = None,
    expects_best: bool = False,
) -> Model:
    """Opens the model that `load` and `train` give, and warns their caller of its notes."""
    checkpoint = load_for_use(path)
    newest = load_checkpoint(path) if checkpoint.is_best else checkpoint
    model = Model(TrainedNet(checkpoint, data_path, data_provider), device_options, output, newest)
    notes = model.notes
    if newest.name != checkpoint.name and not expects_best:
        notes.append(f"Taking {checkpoint.title}, and not its newest, {newest.name}.")
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return model
