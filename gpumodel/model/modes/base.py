"""The base of all modes, and plain training and testing."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpumodel.options import OptionException
from providers import BATCH_META_FILE
from providers.paths import expand_home

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet


class Driver:
    def __init__(self, convnet: "ConvNet") -> None:
        self.convnet = convnet

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        """Makes one of `libmodel`'s start calls."""
        raise NotImplementedError(f"{type(self).__name__} must define on_start_batch")

    def on_finish_batch(self) -> None:
        """Called once the batch's results are there."""


class TrainingDriver(Driver):
    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        self.convnet.libmodel.startBatch(batch_data[2], self.convnet.get_progress(), not train)


def input_files(model: "ConvNet") -> list[Path]:
    """Those that no output may replace, beside checkpoints."""
    data = expand_home(model.data_path or "")
    batches = [*data.glob("data_batch_*"), data / BATCH_META_FILE] if model.data_path else []
    return [*model.get_source_files(), *batches]


def make_output_folder(option: str, name: str) -> Path:
    folder = expand_home(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionException(f"{option} {name}: {error.strerror}. Name a folder that you can write to.") from error
    return folder
