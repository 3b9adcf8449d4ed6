"""`ConvNet`'s entries in a checkpoint. Those of cuda-convnet and of earlier releases are converted here."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gpumodel.checkpoint import Checkpoint
from gpumodel.checkpoint.contents import HISTORIES
from gpumodel.errors import ModelStateException, UserError
from gpumodel.net import Net, State, check_state, import_layers, restore_net
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.plan import Position
from providers import BATCH_META_FILE, DataProvider, DataProviderException, dp_classes
from providers.augmentation import TEST_VIEWS
from providers.folder import read_meta
from providers.paths import expand_home
from providers.pictures import PictureProvider
from providers.preprocessing import VERSIONS, Preprocessing
from providers.registry import find_provider, infer_name
from providers.sequences import Cutting

PROVIDER_OPTIONS = ("inner_size", "crop_border", "scalar_mean")
CHANNELS_FIRST = "arrays_channels_first"  # the entry of a run on such arrays
UNRECORDED = (
    "What the run's provider did to its data is not recorded, so the model does none of it: "
    "give it floats like those that the provider served."
)


class TrainedNet:
    """A view of a checkpoint, whichever program wrote it. Each part is read when it is first asked for.

    `data_path` and `data_provider` stand in for the stored options, since cuda-convnet left its mean with its data.
    """

    def __init__(self, checkpoint: Checkpoint, data_path: Path | None = None, data_provider: str | None = None) -> None:
        self.checkpoint, self.source = checkpoint, checkpoint.source
        self._state, self._version = checkpoint.model_state, checkpoint.imported_version
        self._given_path, self._given_provider = data_path, data_provider

    def _entry(self, key: str, kind: type) -> Any:
        if not isinstance(value := self._state.get(key), kind):
            raise ModelStateException(
                f"{self.source} has no valid {key!r}, so ConvNet did not write it. Load it with the model that did."
            )
        return value

    def _option(self, name: str) -> Any:
        option = self.checkpoint.op.options.get(name)
        return option.value if option else None

    # The net and its run

    @cached_property
    def _restored(self) -> tuple[Net, State]:
        layers = self._entry("layers", dict)
        if self._version:
            return import_layers(layers, self._version, self.source)
        net = restore_net(self._entry("net_description", dict), source=self.source)
        check_state(net, layers, self.source)
        return net, layers

    @property
    def net(self) -> Net:
        return self._restored[0]

    @property
    def layers(self) -> State:
        return self._restored[1]

    @property
    def data_dialect(self) -> int:
        """Which version's `cifar` provider the run reads."""
        return self._version or int(self._entry("data_dialect", int))

    @property
    def precision(self) -> str:
        return str(self._state.get("engine_precision") or "fp32")

    @property
    def is_imported(self) -> bool:
        """Whether the run began in cuda-convnet, whoever saved it last."""
        if self._version or "imported" in self._state:
            return bool(self._version or self._state["imported"])
        # Before that entry there is this sign: the history counts cases that no engine of ours has trained on.
        trained = sum(cases for _, cases in self._state["train_outputs"])
        return bool(trained > engine_position(self._state.get("engine_position")).cases)

    @property
    def test_views(self) -> str:
        """The value of --tta in the run's tests."""
        stored = self.checkpoint.op.builtin("test_views")
        return stored.value if stored and stored.value in list(TEST_VIEWS) else "off"

    @property
    def training_digests(self) -> NDArray[Any] | None:
        return self._state.get("trained_digests")

    @property
    def channels_first(self) -> bool:
        """Whether it was trained on arrays of (cases, channels, height, width)."""
        return bool(self._state.get(CHANNELS_FIRST))

    @property
    def data_path(self) -> Path | None:
        option = self.checkpoint.op.options.get("data_path")
        return self._given_path or (Path(option.directory, str(option.value)) if option and option.value else None)

    def converted(self) -> Checkpoint:
        """Gives the checkpoint in our own form. One of cuda-convnet's takes in what its data has told."""
        if not self._version:
            return self.checkpoint
        if self.notes:
            raise ModelStateException(f"{self.source} cannot be converted. {self.notes[0]}")
        state = {key: self._state[key] for key in ("epoch", "batchnum", *HISTORIES)}
        state |= run_entries({}, self.checkpoint) | {"layers": self.layers, "net_description": self.net.describe()}
        record = self.preprocessing.describe()
        state |= {"data_dialect": self.data_dialect, "class_names": record.pop("class_names"), "preprocessing": record}
        return Checkpoint(state, self.checkpoint.op, path=self.checkpoint.path)

    # For a run that goes on, with providers of its own

    @cached_property
    def description(self) -> dict[str, Any]:
        """What the run's provider said of its data. For cuda-convnet, the data's meta tells, if it is still there."""
        if not self._version:
            names = {"class_names": list(self._state["class_names"])} if self._state.get("class_names") else {}
            return {**self._state.get("preprocessing", {}), **names}
        folder = self.checkpoint.stored_values.get("data_path", self._option("data_path"))
        if folder and isinstance(folder, str):
            with suppress(OSError, UserError):
                return Preprocessing.of_meta(read_meta(expand_home(folder))).describe()
        return {}

    @property
    def recorded(self) -> Preprocessing:
        return Preprocessing.from_description(self.description)

    def check_data(self, provider: DataProvider, data_name: str, reads_labels: bool) -> bool:
        """Refuses data that the net would read otherwise than its own. Returns whether the labels fit."""
        trained, served = self.recorded, Preprocessing.from_description(provider.describe_preprocessing())
        labels = trained.label_difference(served)
        if difference := trained.image_difference(served) or (reads_labels and labels):
            raise DataProviderException(
                f"{data_name or 'The data'} does not fit {self.source}: it {difference}. Give data like the run's, "
                "or train a new run on this data, with --init-from."
            )
        return not labels

    # For use without a provider

    @property
    def preprocessing(self) -> Preprocessing:
        """Its `mean`, if there is one, fits the net, and then the shapes, the offset and the views are known too."""
        return self._recovered[0]

    @property
    def cutting(self) -> Cutting | None:
        """How the run's sequences were cut. The first release did not record that, but its `lstm` tells."""
        record = self.preprocessing
        if record.cutting:
            return Cutting(**record.cutting)
        if not record.served_as_stored:  # of that release's providers, only `sequences` said so
            return None
        layers = (layer for layer in self.net.layers.values() if isinstance(layer, Lstm))
        first = next((layer for layer in layers if layer.sources[0].outputs == self.net.matrices.get(0)), None)
        return Cutting(first.steps, first.step_size) if first and isinstance(first.sources[0], Data) else None

    @property
    def notes(self) -> list[str]:
        """Warnings, if the preprocessing is unknown."""
        return list(self._recovered[1])

    @property
    def lacks_mean(self) -> bool:
        """Whether the run's provider subtracted a mean that is gone with its data."""
        provider = dp_classes.get(self._provider_name)
        return provider is not None and issubclass(provider, PictureProvider) and bool(self.notes)

    @property
    def _provider_name(self) -> str:
        return str(self._option("dp_type") or "")

    @cached_property
    def _recovered(self) -> tuple[Preprocessing, list[str]]:
        try:
            record = Preprocessing.from_description(self._ask_provider()) if self._version else self._read_record()
        except UserError as error:
            if not self._version or self._given_path or self._given_provider:
                raise
            return Preprocessing(), [
                f"cuda-convnet's checkpoints hold no mean and no class names, and the data is no help: {error}\n"
                f"So the model expects values as its provider served them{self._served_values()}. "
                f"To put that inside, give --data-path a folder with the run's {BATCH_META_FILE}."
            ]
        if record.mean is None or record.mean.size != self.net.matrices.get(0, 1) or not record.stored_shape:
            is_known = self._provider_name in dp_classes or record.served_as_stored
            return replace(record, mean=None), [] if is_known else [UNRECORDED]
        pixel_type = record.pixel_type or _likely_type(record.mean)
        views = self._infer_views(record) if record.views is None else record.views
        return replace(record, pixel_type=pixel_type, views=views), []

    def _read_record(self) -> Preprocessing:
        description = self._entry("preprocessing", dict) | {"class_names": self._entry("class_names", list)}
        if (version := description.get("version", 1)) not in VERSIONS:
            raise ModelStateException(f"{self.source}: its preprocessing has format {version!r}. Upgrade gpumodel.")
        return Preprocessing.from_description(description)

    def _infer_views(self, record: Preprocessing) -> int:
        """Works out the multiview crops for a record of the first release, which left them out."""
        if self._provider_name == "image" or (record.recipe and record.recipe.jpeg_quality):
            return 10
        if record.crop_shape == record.stored_shape:
            return 0
        return 9 if self.data_dialect == 2 and self._provider_name not in ("cifar-cropped", "tfrecord") else 10

    def _ask_provider(self) -> dict[str, Any]:
        """Has a provider describe the data of cuda-convnet's run. It reads only the meta, so batches may be missing."""
        folder, name = self.data_path, self._provider_name
        if folder is None:
            raise DataProviderException("The checkpoint names no data folder.")
        if not self._given_provider and name and name not in dp_classes:
            # This also keeps a checkpoint from naming a file to run.
            raise DataProviderException(
                f"The run's provider, {name}, is not built in. Name its class, or a built-in one "
                "that does the same, with --data-provider."
            )
        batches = DataProvider.get_batch_nums(folder)[:1] or [1]
        found = find_provider(self._given_provider or name or infer_name(folder))
        settings = {option: self._option(option) for option in PROVIDER_OPTIONS} | {"dialect": self._version}
        provider: DataProvider = found.factory(str(folder), batches, 1, None, settings, True)
        if (width := self.net.matrices.get(0)) and provider.get_data_dims(idx=0) != width:
            raise DataProviderException(
                f"{folder} gives {provider.get_data_dims(idx=0)} values for each case, "
                f"but the net reads {width}, so it is not the data of this run."
            )
        return provider.describe_preprocessing()

    def _served_values(self) -> str:
        name, scalar = self._provider_name, self._option("scalar_mean")
        scalar = -1 if scalar is None else scalar
        if name == "image" and scalar >= 0:
            return f": the centre crop of each image, from 0 to 255, minus {scalar:g}"
        if name not in ("cifar", "cifar-cropped", "image"):
            return ""
        adds = name == "cifar" and self._version == 2 and scalar
        return ": the centre crop of each image, minus that of the mean image" + (f", plus {-scalar:g}" if adds else "")


def _likely_type(mean: NDArray[Any]) -> str:
    """Guesses the pixels' type from their mean, for a folder without batches."""
    return "uint8" if mean.min() >= 0 and (mean.max() == 0 or 1 < mean.max() <= 255) else "float32"


def starting_entries() -> dict[str, Any]:
    """Gives the entries of a net that no engine of ours has trained. A new entry gets its default here."""
    return {"class_names": [], "engine_position": asdict(Position()), "engine_precision": "fp32"}


def run_entries(served: Mapping[str, Any], checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Gives the entries that a run sets as it starts or resumes. `served` is its provider's description."""
    trained = TrainedNet(checkpoint) if checkpoint else None
    if checkpoint is None:
        entries = starting_entries() | {"engine_precision": ""}  # the device decides
    else:
        entries = starting_entries() if checkpoint.imported_version else {}
    description = {**served, **(trained.description if trained else {})}
    entries |= {"imported": bool(trained and trained.is_imported), "class_names": description.pop("class_names", [])}
    return entries | {"preprocessing": description}


def engine_position(stored: object) -> Position:
    if isinstance(stored, dict):
        counts: list[Any] = [stored.get("cases"), stored.get("passes"), stored.get("largest_batch", 0)]
        if all(isinstance(count, int) and 0 <= count < 2**62 for count in counts):
            return Position(*counts)
    raise ModelStateException("The checkpoint has no valid 'engine_position'. Use another.")
