"""The provider that cuts sequences into pieces."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.base import Batch, LabeledDataProvider
from providers.cache import Arrays, BatchCache
from providers.cores import usable_memory
from providers.errors import DataProviderException
from providers.folder import BATCH_META_FILE
from providers.sequences.form import Form, positive_count
from providers.sequences.lanes import fill_lanes
from providers.tasks import REGRESSION, target_matrix

BYTES_PER_VALUE = 12  # the batch's pieces, those served, and the trainer's copy


class SequenceDataProvider(LabeledDataProvider):
    """Serves the pieces, the label of each one's last step, and 1 for those that continue their lane's last piece."""

    keeps_order = True

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        meta_file = str(Path(self.data_dir) / BATCH_META_FILE)
        self._form = Form.from_meta(self.batch_meta, meta_file)
        if "steps" in self.dp_params:
            self._steps = positive_count(self.dp_params["steps"], "--dp-param steps")
        else:
            self._steps = positive_count(self.batch_meta.get("steps"), f"{meta_file}: 'steps', the steps in a piece,")
        self._lanes = positive_count(self.dp_params["minibatch_size"], "The minibatch size")
        self._shuffles = not self.test and bool(getattr(self.dp_params["convnet"], "shuffle", True))
        self._cache = BatchCache(self.dp_params)

    @property
    def label_task(self) -> str | None:
        """Any targets go under REGRESSION here, marks too, so only their scaling shows that they are amounts."""
        is_known = self._form.task != REGRESSION or "target_std" in self.batch_meta
        return self._form.task if is_known and type(self) is SequenceDataProvider else None

    def get_data_dims(self, idx: int = 0) -> int:
        if not 0 <= idx <= 2:
            raise DataProviderException(
                f"{self.data_dir}: sequences have no dataIdx={idx}. 0 is the pieces, 1 their labels and 2 their flags."
            )
        return (self._steps * self._form.step_size, self._form.label_size, 1)[idx]

    def get_next_batch(self) -> Batch:
        pieces, labels, bounds = self._cache.get(self.curr_batchnum, self._load)
        order, continues = self._lay_out(bounds, self.curr_epoch, self.curr_batchnum)
        matrices = [pieces[order].T, labels[order].T, continues[None, :]]
        return *self._take_turn(), [matrix.astype(np.float32, copy=False) for matrix in matrices]

    def preview_batch(self, batchnum: int) -> list[Any]:
        pieces, labels, _ = self._cache.get(batchnum, self._load, keep=batchnum in self.batch_range)
        return [pieces.T, labels.T, np.zeros((1, len(pieces)))]

    def describe_preprocessing(self) -> dict[str, Any]:
        return super().describe_preprocessing() | {"served_as_stored": type(self) is SequenceDataProvider}

    def locate_cases(self, batchnum: int, epoch: int = 1) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each case that is served, which of the batch's sequences it is from, and which of its pieces it is."""
        bounds = self._cache.get(batchnum, self._load)[2]
        order = self._lay_out(bounds, epoch, batchnum)[0]
        sequences = np.searchsorted(bounds, order, side="right") - 1
        return sequences, order - bounds[sequences]

    def _lay_out(self, bounds: NDArray[Any], epoch: int, batchnum: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        sequences = [range(first, end) for first, end in pairwise(bounds.tolist())]
        if self._shuffles:
            sequences = [sequences[number] for number in self.batch_rng(epoch, batchnum).permutation(len(sequences))]
        return fill_lanes(sequences, self._lanes)

    def _load(self, batchnum: int) -> Arrays:
        """A row for each piece, a row for its label, and the bounds between the sequences' rows.

        Zeros go before a sequence and not after it, so that every piece ends on a real step.
        """
        where, steps = self.get_data_file_name(batchnum), self._steps
        batch = self.whole_batch(batchnum, "sequences", "labels")
        sequences, labels = self._form.checked(batch["sequences"], batch["labels"], where)
        bounds = np.cumsum([0, *(-(-len(sequence) // steps) for sequence in sequences)])
        self._require_memory(int(bounds[-1]), where)

        rows = np.zeros((bounds[-1] * steps, self._form.step_size), np.float32)
        last_labels = np.empty((bounds[-1], self._form.label_size))
        for sequence, own, (first, end) in zip(sequences, labels, pairwise(bounds), strict=True):
            rows[end * steps - len(sequence) : end * steps] = sequence
            last_labels[first:end] = own[(len(own) - 1) % steps :: steps]
        is_scaled = self._form.task == REGRESSION
        targets = target_matrix(last_labels, self.batch_meta, where).T if is_scaled else last_labels
        return [rows.reshape(bounds[-1], -1), targets, bounds]

    def _require_memory(self, pieces: int, where: str) -> None:
        if (needed := pieces * self.get_data_dims() * BYTES_PER_VALUE) > usable_memory():
            raise DataProviderException(
                f"{where}: its {pieces:,} pieces of {self._steps:,} steps need {needed >> 20:,} MiB, which is more "
                "memory than there is. Use fewer steps, or smaller batches."
            )
