"""Cases on their way into batches. They wait in a file, so any number can be put in any order."""

import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from providers.digests import case_digest
from providers.tasks import REGRESSION

Label = Any  # a class, a list of classes or of targets, or None


class Case(NamedTuple):
    data: Any  # a flat array, a JPEG, or a list with a column of each matrix
    label: Label
    extras: Mapping[str, Any]  # its items of the batch's other lists, such as "paths"


class Spool:
    """Keeps cases in a file. Only the labels and the digests stay in memory. Threads may read side by side."""

    def __init__(self, file: IO[bytes]) -> None:
        self.labels: list[Label] = []
        self.digests: list[int] = []  # of the inputs
        self._file = file
        self._ends = [0]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Case:
        self._file.flush()
        start, end = self._ends[index : index + 2]
        data, extras = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return Case(data, self.labels[index], extras)

    def append(self, case: Case) -> None:
        self._ends.append(self._ends[-1] + self._file.write(pickle.dumps((case.data, case.extras))))
        self.labels.append(case.label)
        self.digests.append(case_digest(_inputs(case)))

    def name_of(self, index: int) -> str:
        return str(self[index].extras.get("paths") or f"case {index}")


@contextmanager
def new_spool(folder: Path) -> Iterator[Spool]:
    """Opens an empty spool. The file has no name, so even a kill leaves nothing of it."""
    with TemporaryFile(dir=folder) as file:
        yield Spool(file)


def _inputs(case: Case) -> Any:
    """A case without its labels. Of ready-made matrices, the second is taken for the labels."""
    if isinstance(case.data, list):
        return b"".join(column.tobytes() for index, column in enumerate(case.data) if index != 1)
    return case.data


def classes_in(label: Label, task: str) -> list[Any]:
    if label is None or task == REGRESSION:
        return []
    return label if isinstance(label, list) else [label]
