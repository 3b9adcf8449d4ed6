"""Data providers: they turn a folder of batches into the matrices that a net reads."""

from typing import Any

from providers.base import DataProvider, LabeledDataProvider, LabeledMemoryDataProvider, MemoryDataProvider
from providers.checks import check_labels, conform
from providers.cifar import CIFARDataProvider, CroppedCIFARDataProvider
from providers.decoding import UnreadableImage
from providers.dummy import (
    DummyConvNetDataProvider,
    DummyConvNetLogRegDataProvider,
    DummyDataProvider,
    LabeledDummyDataProvider,
)
from providers.errors import DataProviderException
from providers.folder import BATCH_META_FILE, alphanum_key
from providers.image import ImageDataProvider
from providers.matrices import MatricesDataProvider
from providers.paths import find_files
from providers.pickles import UnpickleError, load_pickle, save_pickle
from providers.pixels import PixelBatch
from providers.pixelwise.provider import PatchProvider
from providers.recipe import Recipe, load_image
from providers.registry import dp_classes, dp_types
from providers.sequences import SequenceDataProvider, save_sequences

__all__ = [
    "BATCH_META_FILE",
    "CIFARDataProvider",
    "CroppedCIFARDataProvider",
    "DataProvider",
    "DataProviderException",
    "DummyConvNetDataProvider",
    "DummyConvNetLogRegDataProvider",
    "DummyDataProvider",
    "ImageDataProvider",
    "LabeledDataProvider",
    "LabeledDummyDataProvider",
    "LabeledMemoryDataProvider",
    "MatricesDataProvider",
    "MemoryDataProvider",
    "PixelBatch",
    "Recipe",
    "SequenceDataProvider",
    "UnpickleError",
    "UnreadableImage",
    "alphanum_key",
    "check_labels",
    "conform",
    "dp_classes",
    "dp_types",
    "find_files",
    "load_image",
    "load_pickle",
    "save_pickle",
    "save_sequences",
]


class _LazyTFRecordProvider(DataProvider):
    """Stands in the registry, so that TensorFlow is loaded only when the provider is asked for."""

    def __new__(cls, *arguments: Any) -> Any:
        from providers.tensorflow_records import TFRecordProvider

        return TFRecordProvider(*arguments)


_register = DataProvider.register_data_provider
_register("cifar", "Uncompressed images of any size", CIFARDataProvider)
_register("cifar-cropped", "Uncompressed images, cropped by --crop-border", CroppedCIFARDataProvider)
_register("image", "JPEG batches", ImageDataProvider)
_register("matrices", "Ready-made matrices", MatricesDataProvider)
_register("patches", "Patches of pictures, with their masks or targets", PatchProvider)
_register("sequences", "Sequences of any length, in consecutive pieces", SequenceDataProvider)
_register("tfrecord", "TFRecord files; needs TensorFlow", _LazyTFRecordProvider)
_register("default", "Batches as stored; a base class", DataProvider)
_register("labeled", "Batches as stored, with class names; a base class", LabeledDataProvider)
_register("memory", "Batches held in memory; a base class", MemoryDataProvider)
_register("labeled-memory", "Labelled batches held in memory; a base class", LabeledMemoryDataProvider)
_register("dummy-n", "Random rows of n values; a base class", DummyDataProvider)
_register("dummy-labeled-n", "Random cases of n values, with labels", LabeledDummyDataProvider)
_register("dummy-cn-n", "512 random cases of n values, new each time", DummyConvNetDataProvider)
_register("dummy-lr-n", "7 random cases of n values, the same each time", DummyConvNetLogRegDataProvider)
