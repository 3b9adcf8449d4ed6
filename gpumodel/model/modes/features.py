"""--write-features: a layer's outputs on the test range, as a batch folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpumodel.driver.events import Notice
from gpumodel.inference.batches import as_floats
from gpumodel.model.modes.base import Driver, input_files, make_output_folder
from gpumodel.options import OptionException
from providers import BATCH_META_FILE, save_pickle
from providers.folder import batch_path
from providers.outputs import OutputPath

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet


class FeatureWriterDriver(Driver):
    def __init__(self, convnet: "ConvNet") -> None:
        super().__init__(convnet)
        settings, net = convnet.settings, convnet.net
        self._outputs = net.layers[net.feature_layer(settings.write_features)].outputs
        self._folder = make_output_folder("--feature-path", settings.feature_path)
        self._inputs = input_files(convnet)
        self._meta = self._output(self._folder / BATCH_META_FILE)
        self._files = {number: self._output(batch_path(self._folder, number)) for number in convnet.test_batch_range}
        self._check_other_batches()
        self._largest_batch = 0
        self._batchnum = 0
        self._content: dict[str, Any] = {}

    def _output(self, path: Path, force: bool = False) -> OutputPath:
        model = self.convnet
        loaded = (model.load_dic or {}).get("path")
        return OutputPath(
            path,
            f"--write-features {model.settings.write_features}",
            force=force or bool(model.watching.force_replace),
            inputs=self._inputs,
            source=f"{loaded.resolve()} at {model.epoch}.{model.batchnum}" if loaded else f"seed {model.run_seed}",
        )

    def _check_other_batches(self) -> None:
        """Those that stay in the folder will be read together with the new ones."""
        if self.convnet.watching.force_replace:
            return
        for path in sorted(set(self._folder.glob("data_batch_*")) - {file.path for file in self._files.values()}):
            if not (path.is_file() and self._output(path, force=True).is_current()):
                raise OptionException(
                    f"{path} does not hold features of this layer and checkpoint, and would be mixed with them. "
                    "Give --feature-path a new or empty folder, or write there all the same with --force."
                )

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        model = self.convnet
        batch = model.check_matrices(batch_data[2], model.batch_name)
        self._batchnum = batch_data[1]
        self._largest_batch = max(self._largest_batch, batch.cases)
        self._content = {"data": np.empty((batch.cases, self._outputs), np.float32)}
        if len(batch) > 1:
            self._content["labels"] = as_floats(batch[1])
        model.libmodel.startFeatureWriter(batch, [self._content["data"]], [model.settings.write_features])

    def on_finish_batch(self) -> None:
        model = self.convnet
        if model.get_interrupted_step() is not None:
            return
        file = self._files.get(self._batchnum) or self._output(batch_path(self._folder, self._batchnum))
        with file.stage() as path:
            save_pickle(path, self._content)
        model.notify(Notice(f"Wrote feature file {file.path}"))
        if self._batchnum == model.test_batch_range[-1]:
            batch_size = getattr(model.test_data_provider, "batch_meta", {}).get("batch_size", self._largest_batch)
            meta = {"source_model": model.load_file, "num_vis": self._outputs, "batch_size": batch_size}
            with self._meta.stage() as path:
                save_pickle(path, meta)
