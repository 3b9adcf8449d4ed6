"""Tells the cases that a run trained on from new ones, wherever they lie and whatever they are called."""

from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gpumodel.api import Model
from gpumodel.errors import UserError
from providers.datasets.stored import StoredFolder
from providers.digests import case_digest


class TrainingCases:
    """A checkpoint has its training cases' digests if its data recorded them. Otherwise the run's batches are read."""

    def __init__(self, model: Model) -> None:
        self.doubt = ""  # why they could not be told apart
        self._model = model
        self._recorded = model.checkpoint["model_state"].get("trained_digests")
        self._batches = model.checkpoint["op"].get_value("train_batch_range")

    def has(self, data: NDArray[Any] | bytes) -> bool:
        """`data` is a case as a batch stores it: a JPEG, or its values plane by plane."""
        return case_digest(data) in self._digests

    def has_in_batch(self, data: NDArray[Any] | bytes, folder: Path, batch: int) -> bool:
        """In the run's own folder the batch's number tells, which spares reading the others. Recorded digests are
        surer, but not for vectors: two of those can be alike by chance."""
        own = self._model.intake.data_path
        goes_by_number = self._recorded is None or not self._model.intake.takes_images
        if goes_by_number and own and own.exists() and own.samefile(folder):
            return batch in self._batches
        return self.has(data)

    @cached_property
    def _digests(self) -> set[int]:
        if self._recorded is not None:
            return set(self._recorded.tolist())
        if not self._model.checkpoint["model_state"]["train_outputs"]:  # an imported model
            return set()
        if (path := self._model.intake.data_path) is None:
            self.doubt = "The run had no data folder."
            return set()
        try:
            folder = StoredFolder(path)
            cases = (case.data for number in self._batches for case in folder.cases(number))
            return {case_digest(data[0] if isinstance(data, list) else data) for data in cases}
        except UserError as error:
            self.doubt = str(error)
            return set()
