"""What a run's provider did to its images. Our checkpoints record it; for cuda-convnet's, the data folder tells."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Checkpoint
from gpumodel.errors import UserError
from gpumodel.interop.export.errors import ExportError
from gpumodel.interop.export.images import Images, Layout
from gpumodel.interop.export.model import Input, InputType, Units
from gpumodel.interop.export.ops import Ops, Tensor
from gpumodel.model.stored import imported_version, stored_entry
from gpumodel.net import Net, Shape
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.data import Data
from providers import BATCH_META_FILE, DataProvider, dp_classes
from providers.augmentation import TEST_VIEWS
from providers.normalisation import NORMALISED_VERSION, Normalisation
from providers.pictures import PictureProvider
from providers.recipe import Recipe
from providers.registry import find_provider, infer_name

VERSIONS = (1, NORMALISED_VERSION)
PROVIDER_OPTIONS = ("inner_size", "crop_border", "scalar_mean")


@dataclass(frozen=True, eq=False)
class NormalisedInput(Input):
    scale: NDArray[np.float32] = field(kw_only=True)  # (channels,): applied after the mean

    def prepared(self, ops: Ops, tensor: Tensor) -> Images:
        x = super().prepared(ops, tensor)
        factors = np.broadcast_to(self.scale[:, None, None], (len(self.scale), x.shape.height, x.shape.width))
        return Images(ops.apply("Mul", x.tensor, Layout(ops).constant(factors)), x.shape)


class Preprocessing:
    def __init__(self, checkpoint: Checkpoint, net: Net, data_path: Path | None, data_provider: str | None) -> None:
        self.notes: list[str] = []
        self._checkpoint = checkpoint
        self._net = net
        self._options = {name: option.value for name, option in checkpoint["op"].options.items()}
        self.folder = data_path or self._stored_folder()
        self._folder_is_given = data_path is not None
        self._given_provider = data_provider
        self._stored_provider = str(self._options.get("dp_type") or "")
        if imported_version(checkpoint):
            self.record = self._from_folder()
            self.class_names: list[str] = self.record.get("class_names", [])
        else:
            self.record = stored_entry(checkpoint, "preprocessing", dict)
            self.class_names = stored_entry(checkpoint, "class_names", list)
        if (version := self.record.get("version", 1)) not in VERSIONS:
            raise ExportError(f"{checkpoint['path']}: its preprocessing has format {version!r}. Upgrade gpumodel.")

    @property
    def target_units(self) -> Units | None:
        return (self.record["target_std"], self.record["target_mean"]) if "target_std" in self.record else None

    @property
    def test_views(self) -> str:
        """The value of --tta in the run's tests."""
        stored = self._checkpoint["op"].builtin("test_views")
        return stored.value if stored and stored.value in list(TEST_VIEWS) else "off"

    @property
    def recipe(self) -> Recipe | None:
        """How an image file becomes matrix 0, if the net was trained on 8-bit pixels and that is recorded."""
        if not (self._knows_mean and self._pixel_type == "uint8" and self.record.get("recipe")):
            return None
        return Recipe.from_description(self.record["recipe"])

    def stored_input(self, as_served: Input, dtype: InputType | None) -> Input:
        """Matrix 0 in the shape that its batches give it, with all that is known of its preprocessing."""
        if not self._knows_mean:
            return self._unprocessed(as_served, dtype)
        stored, mean = Shape(*self.record["stored_shape"]), self.record["mean"] - np.float32(self.record["offset"])
        dtype = dtype or ("float32" if holds_vectors(stored) else self._pixel_type)
        if normalisation := Normalisation.from_record(self.record):
            return NormalisedInput("images", stored, dtype, mean, scale=normalisation.for_channels(len(mean)).scale)
        return Input("images", stored, dtype, mean)

    def first_input(self, as_served: Input, dtype: InputType | None) -> Input:
        """`stored_input`, but a vector is no image."""
        given = self.stored_input(as_served, dtype)
        if given.mean is None or not holds_vectors(given.shape):
            return given
        return replace(given, name="matrix0", shape=Shape(given.shape.size), mean=given.mean.reshape(-1, 1, 1))

    @property
    def _knows_mean(self) -> bool:
        return np.size(self.record.get("mean", ())) == self._net.matrices.get(0, 1)

    @property
    def _pixel_type(self) -> InputType:
        return self.record.get("pixel_type") or _likely_type(self.record["mean"])

    @property
    def provider_name(self) -> str:
        return self._given_provider or self._stored_provider

    @property
    def lacks_mean(self) -> bool:
        """Whether the run's provider subtracted a mean that is gone with its data."""
        provider = dp_classes.get(self._stored_provider)
        return provider is not None and issubclass(provider, PictureProvider) and not self.record

    def _unprocessed(self, as_served: Input, dtype: InputType | None) -> Input:
        if self._stored_provider not in dp_classes and not self.notes and not self.record.get("served_as_stored"):
            self.notes.append(
                "What the run's provider did to its data is not recorded, so the model does none of it: "
                "give it floats like those that the provider served."
            )
        if self.lacks_mean and (shape := _shape_read_by_layers(self._net)):
            return Input("images", shape, dtype or "float32")
        return Input(as_served.name, as_served.shape, dtype or "float32")

    def _from_folder(self) -> dict[str, Any]:
        try:
            provider = self._open_provider()
            width = self._net.matrices.get(0)
            if width and provider.get_data_dims(idx=0) != width:
                raise ExportError(
                    f"{self.folder} gives {provider.get_data_dims(idx=0)} values for each case, "
                    f"but the net reads {width}, so it is not the data of this run."
                )
            return provider.describe_preprocessing()
        except UserError as error:
            if self._folder_is_given or self._given_provider:
                raise
            self.notes.append(
                f"cuda-convnet's checkpoints hold no mean and no class names, and the data is no help: {error}\n"
                f"So the model expects values as its provider served them{self._served_values()}. "
                f"To put that inside, give --data-path a folder with the run's {BATCH_META_FILE}."
            )
            return {}

    def _served_values(self) -> str:
        scalar = self._options.get("scalar_mean", -1)
        if self._stored_provider == "image" and scalar >= 0:
            return f": the centre crop of each image, from 0 to 255, minus {scalar:g}"
        if self._stored_provider not in ("cifar", "cifar-cropped", "image"):
            return ""
        adds = self._stored_provider == "cifar" and imported_version(self._checkpoint) == 2 and scalar
        return ": the centre crop of each image, minus that of the mean image" + (f", plus {-scalar:g}" if adds else "")

    def _stored_folder(self) -> Path | None:
        option = self._checkpoint["op"].options.get("data_path")
        return Path(option.directory, str(option.value)) if option and option.value else None

    def _open_provider(self) -> DataProvider:
        """It reads only the meta, so the batches may be missing."""
        if self.folder is None:
            raise ExportError("The checkpoint names no data folder.")
        if not self._given_provider and self._stored_provider and self._stored_provider not in dp_classes:
            # This also keeps a checkpoint from naming a file to run.
            raise ExportError(
                f"The run's provider, {self._stored_provider}, is not built in. Name its class, or a built-in one "
                "that does the same, with --data-provider."
            )
        batches = DataProvider.get_batch_nums(self.folder)[:1] or [1]
        found = find_provider(self.provider_name or infer_name(self.folder))
        settings = {name: self._options.get(name) for name in PROVIDER_OPTIONS}
        settings["dialect"] = imported_version(self._checkpoint) or self._checkpoint["model_state"].get("data_dialect")
        provider: DataProvider = found.factory(str(self.folder), batches, 1, None, settings, True)
        return provider


def holds_vectors(stored: Shape) -> bool:
    """The providers describe a vector as one row of grey pixels."""
    return stored.channels == stored.height == 1


def _likely_type(mean: NDArray[Any]) -> InputType:
    """For a folder without batches. The mean hints at their scale."""
    return "uint8" if mean.min() >= 0 and (mean.max() == 0 or 1 < mean.max() <= 255) else "float32"


def _shape_read_by_layers(net: Net) -> Shape | None:
    """cuda-convnet's data layers have no shape, but the first layer that takes matrix 0 as an image has one."""
    for layer in net.layers.values():
        for index, source in enumerate(layer.sources):
            if isinstance(source, Data) and source.matrix == 0 and source.outputs == source.width:
                if isinstance(layer, FilterLayer):
                    return layer.banks[index].image
                if isinstance(layer, ImageLayer):
                    return layer.image
    return None
