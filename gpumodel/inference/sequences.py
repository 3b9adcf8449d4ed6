"""Takes whole sequences through a net that was trained on their pieces, each with all of its history."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.head import Prediction
from gpumodel.inference.model import InferenceModel
from gpumodel.inference.preprocessor import InputError
from gpumodel.plan import Purpose
from providers.sequences import FLAGS, MARKS, Cutting, Numbers, SequenceForm
from providers.tasks import CLASSES, REGRESSION


class SequenceReader:
    def __init__(self, model: InferenceModel) -> None:
        if not (cutting := model.trained.cutting):
            raise InputError("The net was not trained on a folder of sequences. Use predict.")
        self._model = model
        self.cutting: Cutting = cutting
        task = REGRESSION if model.trained.preprocessing.task == REGRESSION else CLASSES
        self.form = SequenceForm(cutting.step_size, task, len(model.class_names))

    def checked(self, given: Any, name: str = "x") -> list[Numbers]:
        """Each sequence as (steps, values). A matrix with a piece's worth of columns has a piece in each row."""
        steps, size = self.cutting.steps, self.cutting.step_size
        if isinstance(given, np.ndarray) and given.shape[1:] == (steps * size,):
            given = given.reshape(len(given), steps, size)
        return self.form.checked_sequences(given, name)

    def answered_steps(self, length: int) -> range:
        """The steps of a sequence, counted from 0, after which the net gives an answer."""
        period = 1 if self.cutting.each_step else self.cutting.steps
        return range((length - 1) % period, length, period)

    def predict_last(self, sequences: Sequence[Numbers]) -> Prediction:
        return Prediction(np.array([own.values[-1] for own in self.predict(sequences)]), self._model.head.names)

    def predict(self, sequences: Sequence[Numbers]) -> list[Prediction]:
        """For each sequence, the answers at its `answered_steps`."""
        counts = np.array([self.cutting.count(len(sequence)) for sequence in sequences])
        # Sequences of like length go side by side. With no more lanes than this, at most half the work is padding.
        lanes = min(1 << int(counts.sum() // counts.max()).bit_length() - 1, self._model.minibatch)
        order, found = np.argsort(-counts, kind="stable").tolist(), dict[int, Prediction]()
        for first in range(0, len(order), lanes):
            group = order[first : first + lanes]
            found.update(zip(group, self._side_by_side([sequences[place] for place in group], lanes), strict=True))
        return [found[place] for place in range(len(sequences))]

    def _side_by_side(self, sequences: Sequence[Numbers], lanes: int) -> Iterator[Prediction]:
        """The first is the longest."""
        model, cutting, rounds = self._model, self.cutting, self.cutting.count(len(sequences[0]))
        sizes = {0: cutting.steps * cutting.step_size, FLAGS: 1, MARKS: cutting.steps}
        matrices = {index: np.zeros((rounds, lanes, size), np.float32) for index, size in sizes.items()}
        matrices[FLAGS][1:] = 1
        for lane, sequence in enumerate(sequences):
            for index, values in (0, sequence), (MARKS, np.ones((len(sequence), 1))):
                pieces = cutting.pieces(values)
                matrices[index][: len(pieces), lane] = pieces.reshape(len(pieces), -1)
        batch = model.batch({index: matrix.reshape(rounds * lanes, -1).T for index, matrix in matrices.items()})
        layer = model.head.layer
        outputs = model.engine_of(lanes)(batch, Purpose(training=False, features=(layer,))).features[layer]
        for lane, sequence in enumerate(sequences):
            rows: NDArray[np.float32] = outputs[lane::lanes][: cutting.count(len(sequence))]
            if model.head.is_per_step:
                by_step = rows.reshape(len(rows), -1, cutting.steps).transpose(0, 2, 1)
                rows = by_step.reshape(len(rows) * cutting.steps, -1)[-len(sequence) :]
            yield model.head.read(np.array(rows))
