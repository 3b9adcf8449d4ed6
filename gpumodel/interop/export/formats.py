"""The formats, and which of them a path asks for."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from gpumodel.interop.export.model import Exportable, ExportError
from providers.outputs import OutputPath


@dataclass(frozen=True)
class Format:
    title: str
    suffix: str  # none for a folder
    module: str  # has `write_<the format's name>`, which may leave scratch files beside its path


FORMATS = {
    "savedmodel": Format("SavedModel", "", "tensorflow_formats"),
    "litert": Format("LiteRT", ".tflite", "tensorflow_formats"),
    "onnx": Format("ONNX", ".onnx", "onnx_format"),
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
        write = getattr(import_module(f"{__package__}.{self.format.module}"), f"write_{self._name}")
        with self._out.stage() as unfinished:
            write(model, unfinished)


def _format_for(path: Path) -> str:
    for name, candidate in FORMATS.items():
        if candidate.suffix == path.suffix.lower():
            return name
    raise ExportError(
        f"{path}: the ending {path.suffix} names no format. Use .onnx, .tflite, or none for a SavedModel folder; "
        "or give --format."
    )
