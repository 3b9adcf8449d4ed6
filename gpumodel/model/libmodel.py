"""The calls of cuda-convnet's native library, under their own names, for old scripts. Nothing else makes them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from gpumodel.checkpoint import Output
from gpumodel.inference.batches import Checked
from gpumodel.model.session import Floats, Session, TrainingTurn
from providers import geometry
from providers.augmentation import Averaging
from providers.cores import usable_cores
from providers.jpeg import decode_crops


class SessionOwner(Protocol):
    """What `LibModel` asks of its `ConvNet`."""

    session: Session

    def check_for_engine(self, matrices: Sequence[Any]) -> Checked: ...
    def get_training_turn(self, cases: int, progress: float | None = None) -> TrainingTurn: ...
    def record_engine_state(self) -> None: ...


class LibModel:
    """Passes a script's calls on to the session. Where the two versions differ in arguments, it takes both forms."""

    def __init__(self, model: SessionOwner) -> None:
        self._model = model

    def startBatch(self, data: Sequence[Any], progress: float = 0, test: bool | None = None) -> None:
        model, batch = self._model, self._model.check_for_engine(data)
        is_version_1 = test is None and not isinstance(progress, float)  # its arguments are (data, test)
        if progress if is_version_1 else test:
            model.session.start_test(batch)
        else:
            turn = model.get_training_turn(batch.cases, None if is_version_1 else progress)
            model.session.start_training(batch, turn)

    def finishBatch(self) -> Output:
        return self._model.session.finish()

    def syncWithHost(self) -> None:
        self._model.record_engine_state()  # not `sync_with_host`, which in a script may consist of this call

    def startMultiviewTest(
        self, data: Sequence[Any], num_views: int, probs: Floats | int | None = None, logreg_name: str = ""
    ) -> None:
        """Starts a test over several views. `probs`, (images, classes), receives the named cost's averaged input."""
        session = self._model.session
        if isinstance(probs, int):  # version 1: the position of the cost
            logreg_name = list(session.net.layers)[probs]
            probs = None
        session.start_multiview(self._model.check_for_engine(data), Averaging.of_crops(num_views), logreg_name, probs)

    def startFeatureWriter(
        self, data: Sequence[Any], arrays: Sequence[Floats] | int, layer_names: Sequence[str] = ()
    ) -> None:
        """Starts a test that fills each array, (cases, outputs), with the outputs of its layer."""
        session = self._model.session
        if isinstance(arrays, int):  # version 1: the array follows the matrices, and then comes the layer's position
            layer_names = [list(session.net.layers)[arrays]]
            data, arrays = data[:-1], data[-1:]
        session.start_features(self._model.check_for_engine(data), layer_names, arrays)

    @staticmethod
    def decodeJpeg(
        strings: Sequence[bytes | str], target: Floats, img_size: int, inner_size: int, test: bool, multiview: bool
    ) -> None:
        """Fills a row of `target` for each crop. Random choices come from NumPy's global generator."""
        images, multiview = len(strings), bool(test and multiview)
        draws = np.random.random((images, 3))

        def corners(case: int, max_top: int, max_left: int) -> list[tuple[int, int]]:
            return geometry.crop_corners(max_top, max_left, multiview, None if test else draws[case, :2])

        crops = np.empty((5 if multiview else 1, images, inner_size, inner_size, 3), np.uint8)
        decode_crops(strings, corners, crops, usable_cores(), "decodeJpeg")
        if multiview:
            crops = np.concatenate([crops, crops[..., ::-1, :]])
        elif not test:
            mirrored = draws[:, 2] < 0.5
            crops[0, mirrored] = crops[0, mirrored, :, ::-1]
        rows = crops.transpose(0, 1, 4, 2, 3).reshape(len(crops) * images, -1)
        target[: len(rows)] = rows
