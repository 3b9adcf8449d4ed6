"""Calls the functions that `initWFunc`, `initBFunc` and `initCFunc` name."""

import importlib
import importlib.machinery
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gpumodel.errors import UserError
from gpumodel.net.forms import Call
from gpumodel.net.layer import Layer
from providers.user_files import run_user_file

CheckpointLoader = Callable[[str], Mapping[str, Any]]


class StockFunctions:
    """cuda-convnet2's module `initw`."""

    NAMES = ("makew", "makeb", "makewcat", "makebcat", "makeb_vec")

    def __init__(self, load_checkpoint: CheckpointLoader | None) -> None:
        self._load_checkpoint = load_checkpoint
        self._loaded: dict[str, Any] = {}

    def makew(self, name: str, index: int, shape: object, params: list[str]) -> Any:
        return self.makewcat(name, index, shape, [*params[:1], name] if params else [])

    def makeb(self, name: str, shape: object, params: list[str]) -> Any:
        return self.makebcat(name, shape, [*params[:1], name] if params else [])

    def makewcat(self, name: str, index: int, shape: object, params: list[str]) -> Any:
        return np.hstack([layer["weights"][index] for layer in self._layers(params)])

    def makebcat(self, name: str, shape: object, params: list[str]) -> Any:
        return np.hstack([layer["biases"] for layer in self._layers(params)])

    def makeb_vec(self, name: str, shape: object, params: list[str]) -> Any:
        return np.array([[float(text) for text in params]])

    def _layers(self, params: list[str]) -> list[Any]:
        if len(params) < 2:
            raise ValueError("give a checkpoint in brackets, and to makewcat and makebcat also layer names")
        if self._load_checkpoint is None:
            raise ValueError("no checkpoint loader was given")
        path, *names = (text.strip() for text in params)
        if path not in self._loaded:
            self._loaded[path] = self._load_checkpoint(path)["model_state"]["layers"]
        layers = self._loaded[path]
        for name in names:
            if "weights" not in layers.get(name, ()):
                raise ValueError(f"{path} has no weights for a layer {name!r}")
        return [layers[name] for name in names]


class UserFunctions:
    def __init__(self, load_checkpoint: CheckpointLoader | None = None) -> None:
        self._stock = StockFunctions(load_checkpoint)
        self._modules: dict[str, ModuleType] = {}

    def call(self, layer: Layer, attribute: str, generator: "np.random.Generator", *arguments: object) -> Any:
        """The result, as an array, of the function under that attribute of the layer."""
        call: Call = getattr(layer, attribute)
        if not call.module:
            raise layer.error(f"{call} makes weights; give it to initWFunc", attribute)
        folders = [str(Path(layer.sections.definition.file.name).absolute().parent), str(Path.cwd())]
        try:
            with _searching(folders), _seeded(generator):
                function = self._find(call, folders)
                return np.asarray(function(layer.name, *arguments, params=list(call.arguments)))
        except UserError as error:
            raise layer.error(f"{layer.keys[attribute].name}={call} failed: {error}", attribute) from error
        except Exception as error:  # the user's code may raise anything
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if Path(frame.filename).stem == call.module]
            where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
            problem = f"{layer.keys[attribute].name}={call} failed{where}: {type(error).__name__}: {error}"
            if isinstance(error, ModuleNotFoundError) and error.name == call.module:
                problem += f"; put {call.module}.py beside this file or in the working directory"
            raise layer.error(problem, attribute) from error

    def _find(self, call: Call, folders: list[str]) -> Any:
        # Ours come first: the initw.py in a cuda-convnet2 folder is Python 2.
        if call.module == "initw" and call.function in StockFunctions.NAMES:
            return getattr(self._stock, call.function)
        if call.module not in self._modules:
            self._modules[call.module] = _import(call.module, folders)
        return getattr(self._modules[call.module], call.function)


def _import(name: str, folders: list[str]) -> ModuleType:
    """Imports a user's module. A file in the folders wins over any module of that name that is installed or loaded."""
    importlib.invalidate_caches()
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.origin and spec.origin.endswith(".py"):
        return run_user_file(Path(spec.origin))
    return importlib.import_module(name)


@contextmanager
def _searching(folders: list[str]) -> Iterator[None]:
    before = sys.path[:]
    sys.path[:0] = folders
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _seeded(generator: "np.random.Generator") -> Iterator[None]:
    before = np.random.get_state()
    np.random.seed(int(generator.integers(2**32)))
    try:
        yield
    finally:
        np.random.set_state(before)
