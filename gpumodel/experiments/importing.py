"""A model from elsewhere, as a folder that every command takes as a run's."""

import os
from pathlib import Path

from gpumodel.interop.imported import ModelImportError, OnnxChoices
from gpumodel.interop.timm import read_pretrained, write_model
from gpumodel.model import ConvNet
from gpumodel.options import OptionsParser
from providers.datasets.writer import new_batch_folder
from providers.paths import expand_home
from providers.sides import picture_size_text

# Predicting inherits the minibatch, and `show` expects every checkpoint to have ranges.
OPTIONS = {"minibatch_size": "32", "train_batch_range": "1-5", "test_batch_range": "6"}


def import_model(name_or_path: str | os.PathLike[str], folder: Path, choices: OnnxChoices | None = None) -> str:
    """Fills a new or empty folder, whole or not at all. Says in a line what the model is, and in more what to know.

    The model is an ONNX file, a name of timm's on the hub, or a folder with such a model's files.
    """
    name = os.fspath(name_or_path)
    with new_batch_folder(folder) as staging:
        if is_onnx(name):
            return _import_onnx(expand_home(name), staging, choices or OnnxChoices())
        if choices not in (None, OnnxChoices()):
            raise ModelImportError(
                f"{name} is no ONNX file, and a model of timm's states its own size, classes and preprocessing. "
                "Give no option but --out."
            )
        model = read_pretrained(name)
        classes = len(write_model(model, staging, _options()))
    size = picture_size_text(model.config.recipe.height, model.config.recipe.width)
    return f"{model.config.architecture}, for {classes:,} classes and images of {size}"


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx") and not expand_home(name).is_dir()


def _import_onnx(path: Path, folder: Path, choices: OnnxChoices) -> str:
    from gpumodel.interop import onnx_import  # it needs an extra

    return "\n".join(onnx_import.write_model(path, folder, _options(), choices))


def _options() -> OptionsParser:
    op = ConvNet.get_options_parser()
    for name, text in OPTIONS.items():
        op.set_value(name, text)
    op.options["data_path"].value = ""
    return op
