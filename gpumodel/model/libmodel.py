"""The calls of cuda-convnet's native library, under their own names, for the subclasses that make them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Output
from gpumodel.engine import TEST, BatchResult
from gpumodel.inference.batches import Checked
from gpumodel.model.multiview import ViewAverager
from gpumodel.plan import Purpose
from gpumodel.plan.steps import Progress
from providers import geometry
from providers.cores import usable_cores
from providers.jpeg import decode_crops

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet

Floats = NDArray[np.float32]


class LibModel:
    """Where the two versions differ in a call's arguments, both forms are taken."""

    def __init__(self, model: "ConvNet") -> None:
        self._model = model

    def startBatch(self, data: Sequence[Any], progress: float = 0, test: bool | None = None) -> None:
        model, batch = self._model, self._checked(data)
        if test is None and not isinstance(progress, float):  # version 1: (data, test)
            progress, test = model.get_progress(), bool(progress)
        if test:
            model.session.start(batch, TEST)
        else:
            span = Progress(progress, progress, progress + self.batch_share())
            opens_run = model.get_num_batches_done() == 1 < len(model.train_batch_range)
            model.session.start_training(batch, span, model.get_case_order(batch.cases), model.skip_steps, opens_run)

    def batch_share(self) -> float:
        """How much of the run's progress one training batch makes."""
        return 1 / (self._model.num_epochs * len(self._model.train_batch_range))

    def finishBatch(self) -> Output:
        return self._model.session.finish()

    def syncWithHost(self) -> None:
        self._model.sync_with_host()

    def startMultiviewTest(
        self, data: Sequence[Any], num_views: int, probs: Floats | int | None = None, logreg_name: str = ""
    ) -> None:
        """`probs`, (images, classes), receives the averaged input of the named cost."""
        session = self._model.session
        if isinstance(probs, int):  # version 1: the position of the cost
            logreg_name = list(session.net.layers)[probs]
            probs = None
        ViewAverager(session, self._checked(data), num_views, logreg_name, probs).start()

    def startFeatureWriter(
        self, data: Sequence[Any], arrays: Sequence[Floats] | int, layer_names: Sequence[str] = ()
    ) -> None:
        """Each array, (cases, outputs), receives the outputs of its layer."""
        session = self._model.session
        if isinstance(arrays, int):  # version 1: the array follows the matrices, and then comes the layer's position
            layer_names = [list(session.net.layers)[arrays]]
            data, arrays = data[:-1], data[-1:]
        targets = list(zip(arrays, map(session.net.feature_layer, layer_names), strict=True))

        def deliver(result: BatchResult) -> BatchResult:
            for array, layer in targets:
                array[: result.cases] = result.features[layer]
            return result

        layers = tuple(dict.fromkeys(layer for _, layer in targets))
        session.start(self._checked(data), Purpose(training=False, features=layers), deliver)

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

    def _checked(self, data: Sequence[Any]) -> Checked:
        return self._model.check_matrices(data, self._model.batch_name)
