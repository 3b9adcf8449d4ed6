"""The folder of an imported model: two layer files and a checkpoint, which every command takes as a run's."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from gpumodel.checkpoint import take_snapshot
from gpumodel.errors import UserError
from gpumodel.inference.trained import starting_entries
from gpumodel.net import DataSpec, Net, Shape, State, read_net
from gpumodel.options import OptionsParser
from gpumodel.runs.progress import RunProgress
from providers.atomic import replacing
from providers.normalisation import Normalisation
from providers.preprocessing import Preprocessing

DEFINITION_FILE = "layers.cfg"
PARAMETER_FILE = "params.cfg"


class ModelImportError(UserError):
    """The model cannot be fetched or read, or is not one that can be imported."""


@dataclass(frozen=True)
class OnnxChoices:
    """What an ONNX file does not say. Only with a normalisation does the net read photos."""

    size: tuple[int, int] | None = None  # height and width, where the model leaves them open
    output: str | None = None
    class_names: Sequence[str] = ()
    normalisation: Normalisation | None = None
    fit: str = "crop"
    filter: str = "bicubic"
    shorter_side: int = 0


def write_layer_files(folder: Path, definition: str, parameters: str, image: Shape, label_rows: int = 1) -> Net:
    """Writes the two files, and gives the net that they describe."""
    (folder / DEFINITION_FILE).write_text(definition, "utf-8")
    (folder / PARAMETER_FILE).write_text(parameters, "utf-8")
    data = DataSpec({0: image.size, 1: label_rows}, {0: image})
    return read_net(folder / DEFINITION_FILE, folder / PARAMETER_FILE, data, runs_files=False)


def write_checkpoint(folder: Path, net: Net, layers: State, preprocessing: Preprocessing, op: OptionsParser) -> None:
    """Writes the checkpoint of a net that was trained elsewhere. Raises ValueError for a weight that is not finite."""
    record = preprocessing.describe()
    state = starting_entries() | {
        "epoch": 0,
        "batchnum": 0,
        "train_outputs": [],
        "test_outputs": [],
        "layers": layers,
        "net_description": net.describe(),
        "data_dialect": 2,
        "class_names": record.pop("class_names"),
        "preprocessing": record,
    }
    snapshot = take_snapshot(state, op, asdict(RunProgress()))
    if place := snapshot.first_non_finite():
        raise ValueError(f"{place} is NaN or infinite")
    with replacing(folder / snapshot.name) as file:
        snapshot.write(file)
