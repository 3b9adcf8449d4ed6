"""The formats, and which of them a path asks for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from gpumodel.interop.export.model import Exportable, ExportError, Runner
from providers.outputs import OutputPath


@dataclass(frozen=True)
class Format:
    title: str
    suffix: str  # none for a folder
    module: str  # has `write_<the format's name>`, which may leave scratch files beside its path
    has_int8: bool = False  # then the module also has `load_<the format's name>`


FORMATS = {
    "savedmodel": Format("SavedModel", "", "tensorflow_formats"),
    "litert": Format("LiteRT", ".tflite", "tensorflow_formats", has_int8=True),
    "onnx": Format("ONNX", ".onnx", "onnx_format", has_int8=True),
    "safetensors": Format("safetensors", ".safetensors", "safetensors_format"),
}


class Destination:
    """Refuses a bad path when it is made, before any slow work. `inputs` are the files and folders that are read."""

    def __init__(
        self, path: Path, format_name: str | None = None, force: bool = False, inputs: Iterable[Path] = ()
    ) -> None:
        self._name = format_name or _format_for(path)
        self.format = FORMATS[self._name]
        self._out = OutputPath(path, "gpumodel export", force=force, inputs=inputs, is_folder=not self.format.suffix)
        self.path = self._out.path

    def write(self, model: Exportable) -> None:
        with self.staged(model):
            pass

    @contextmanager
    def staged(self, model: Exportable) -> Iterator[Path]:
        """Writes the model aside. It takes its place when the block ends, unless that raises."""
        write = self._function("write")
        with self._out.stage() as unfinished:
            write(model, unfinished)
            yield unfinished

    def runner(self, path: Path) -> Runner:
        """Loads a file of this format in its own runtime."""
        runner: Runner = self._function("load")(path)
        return runner

    def _function(self, verb: str) -> Any:
        return getattr(import_module(f"{__package__}.{self.format.module}"), f"{verb}_{self._name}")


def _format_for(path: Path) -> str:
    for name, candidate in FORMATS.items():
        if candidate.suffix == path.suffix.lower():
            return name
    raise ExportError(
        f"{path}: the ending {path.suffix} names no format. Use .onnx, .tflite, .safetensors, or none for a "
        "SavedModel folder; or give --format."
    )
