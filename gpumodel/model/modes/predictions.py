"""--multiview-test and --tta, and --test-out, which writes their probabilities."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpumodel.driver.events import Notice
from gpumodel.model.augmentation import averaging_for
from gpumodel.model.modes.base import TrainingDriver, input_files, make_output_folder
from gpumodel.model.multiview import Floats, ViewAverager, named_logreg
from providers import save_pickle
from providers.outputs import OutputPath

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet


class MultiviewTestDriver(TrainingDriver):
    def __init__(self, convnet: "ConvNet") -> None:
        super().__init__(convnet)
        settings = convnet.settings
        self._averaging = averaging_for(settings, convnet.test_data_provider)
        self._classes = 0
        if settings.logreg_name or settings.test_out:
            self._classes = named_logreg(convnet.net, settings.logreg_name).sources[1].outputs
        self._folder = make_output_folder("--test-out", settings.test_out) if settings.test_out else None
        self._inputs = input_files(convnet) if self._folder else []
        for number in convnet.test_batch_range if self._folder else ():
            self._output(number)  # so that a refusal comes before the work
        self._batchnum = 0
        self._probs: Floats | None = None

    def _output(self, batchnum: int) -> OutputPath:
        assert self._folder
        force = bool(self.convnet.watching.force_replace)
        return OutputPath(self._folder / f"test_preds_{batchnum}", "--test-out", force=force, inputs=self._inputs)

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        self._probs = None
        if train:
            super().on_start_batch(batch_data, train)
            return
        model = self.convnet
        batch = model.check_matrices(batch_data[2], model.batch_name)
        self._batchnum = batch_data[1]
        if self._folder:
            self._probs = np.empty((batch.cases // self._averaging.views, self._classes), np.float32)
        ViewAverager(model.session, batch, self._averaging, model.settings.logreg_name, self._probs).start()

    def on_finish_batch(self) -> None:
        model = self.convnet
        if self._folder and self._probs is not None and model.get_interrupted_step() is None:
            file = self._output(self._batchnum)
            with file.stage() as path:
                save_pickle(path, {"data": self._probs, "note": f"generated from {model.save_file}"})
            model.notify(Notice(f"Wrote predictions to {file.path}"))
