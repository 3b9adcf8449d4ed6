"""What `predict` writes for .npy and .npz files: a row for each case, each sequence, or each step."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from gpumodel.inference import InferenceModel, InputError
from gpumodel.inference.model import ViewsName
from gpumodel.inference.scores import Columns
from gpumodel.inference.sequences import SequenceReader
from gpumodel.spreadsheet import Cell
from providers.datasets.numpy_files import Stored, inputs_in

SUFFIXES = (".npy", ".npz")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def array_rows(
    model: InferenceModel, columns: Columns, files: Sequence[Path], tta: ViewsName | None
) -> Iterator[list[Cell]]:
    """The headings come first."""
    if other := next((file for file in files if not holds_arrays(file)), None):
        raise InputError(f"{other} is no .npy or .npz file. Give only such files, with the cases or sequences in them.")
    yield ["file", *["step"] * model.head.is_per_step, *columns.headings()]
    for file in files:
        with TemporaryDirectory(prefix="gpumodel-") as scratch:
            for stored in inputs_in(file, Path(scratch)):
                if model.trained.cutting:
                    yield from _sequence_rows(model, columns, stored)
                    continue
                try:
                    prediction = model.predict(stored.array, tta=tta)
                except InputError as error:
                    raise InputError(f"{stored.where}: {error}") from None
                for place, cells in enumerate(columns.rows(prediction)):
                    yield [f"{stored.where}[{place}]", *cells]


def _sequence_rows(model: InferenceModel, columns: Columns, stored: Stored) -> Iterator[list[Cell]]:
    reader, (where, array) = SequenceReader(model), stored
    is_one = array.ndim < 2 or (array.ndim == 2 and (array.shape[1] == 1 or reader.cutting.step_size > 1))
    sequences = reader.checked([array] if is_one else array, where)
    names = [where] if is_one else [f"{where}[{place}]" for place in range(len(sequences))]
    if not model.head.is_per_step:
        yield from (
            [name, *cells] for name, cells in zip(names, columns.rows(reader.predict_last(sequences)), strict=True)
        )
        return
    for name, prediction in zip(names, reader.predict(sequences), strict=True):
        yield from ([name, step, *cells] for step, cells in enumerate(columns.rows(prediction)))
