"""The net and the images that are trained when a command line names neither; `starter` makes nets for other data."""

from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent
DESCRIPTION = "a small net on 6,000 images of Fashion-MNIST"

# By option name. A command line can override any of them.
DEFAULTS: dict[str, Any] = {
    "data_path": str(FOLDER / "data"),
    "layer_def": str(FOLDER / "layers.cfg"),
    "layer_params": str(FOLDER / "params.cfg"),
    "num_epochs": 10,
    "minibatch_size": 64,
    "inner_size": 0,
}
