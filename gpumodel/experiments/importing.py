"""A model from elsewhere, as a folder that every command takes as a run's."""

import os
from pathlib import Path

from gpumodel.interop.timm import read_pretrained, write_model
from gpumodel.model import ConvNet
from gpumodel.options import OptionsParser
from providers.datasets.writer import new_batch_folder

# Predicting inherits the minibatch, and `show` expects every checkpoint to have ranges.
OPTIONS = {"minibatch_size": "32", "train_batch_range": "1-5", "test_batch_range": "6"}


def import_model(name_or_path: str | os.PathLike[str], folder: Path) -> str:
    """Fills a new or empty folder, whole or not at all, and says in a few words what the model is.

    The model is a name of timm's on the hub, or a folder with such a model's files.
    """
    with new_batch_folder(folder) as staging:
        model = read_pretrained(os.fspath(name_or_path))
        classes = len(write_model(model, staging, _options()))
    recipe = model.config.recipe
    return f"{model.config.architecture}, for {classes:,} classes and images of {recipe.height}x{recipe.width}"


def _options() -> OptionsParser:
    op = ConvNet.get_options_parser()
    for name, text in OPTIONS.items():
        op.set_value(name, text)
    op.options["data_path"].value = ""
    return op
