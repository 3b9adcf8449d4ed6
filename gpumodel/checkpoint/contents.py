"""What a checkpoint holds once it is read, and the errors in reading or writing one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpumodel.errors import UserError
from gpumodel.options import OptionsParser

Output = tuple[dict[str, list[float]], int]  # each cost's sums, and the number of cases

HISTORIES = ("train_outputs", "test_outputs")
IMPORTED_VERSIONS = {"cuda-convnet1": 1, "cuda-convnet2": 2}

# What a whole file with the wrong structure makes the code that interprets it raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class CheckpointError(UserError):
    """A checkpoint cannot be read or written."""


class DamagedCheckpoint(CheckpointError):
    """The file is truncated, altered or no checkpoint at all. In a folder, the one before it serves."""


@dataclass(eq=False, repr=False)
class Checkpoint(dict[str, Any]):
    """A model's state and options. Scripts know it as the dict `load_dic`, so its fields are also its keys."""

    model_state: dict[str, Any]
    op: OptionsParser
    written_by: str = "gpumodel"  # or one of IMPORTED_VERSIONS
    progress: dict[str, Any] = field(default_factory=dict)  # the driver's record of an unfinished batch or test

    # Where it was written, which tells it from a copy.
    name: str = ""
    folder: str = ""
    earlier: dict[str, int] = field(default_factory=dict)  # the modification times of the older ones that the run kept

    # How it was found.
    path: Path | None = None  # None if a script made it
    from_folder: bool = False  # whether the caller named its folder
    is_best: bool = False  # whether it was taken as that folder's best
    skipped: list[str] = field(default_factory=list)  # a message for each file before it that could not be read
    stored_values: dict[str, Any] = field(default_factory=dict)  # of `op`, before a command line was merged into it

    @classmethod
    def of(cls, load_dic: Mapping[str, Any]) -> "Checkpoint":
        """Takes a checkpoint, or the dict that a script made in its place."""
        if isinstance(load_dic, Checkpoint):
            return load_dic
        checkpoint = cls(load_dic["model_state"], load_dic.get("op") or OptionsParser())
        checkpoint.update(load_dic)
        return checkpoint

    @property
    def imported_version(self) -> int | None:
        """The version of cuda-convnet that wrote it, if either did."""
        return IMPORTED_VERSIONS.get(self.written_by)

    @property
    def is_renamed(self) -> bool:
        return self.path is None or self.path.name != self.name

    @property
    def source(self) -> str:
        """Names it in a message."""
        return str(self.path or "the checkpoint")

    @property
    def title(self) -> str:
        return self.source + (" (the run's best checkpoint)" if self.is_best else "")

    @property
    def warnings(self) -> list[str]:
        return [f"{problem} Taking {self.source} instead." for problem in self.skipped]

    if not TYPE_CHECKING:  # a type checker would take any misspelt attribute for a field

        def __getattribute__(self, name):
            is_field = name in Checkpoint.__dataclass_fields__ and name in self
            return self[name] if is_field else super().__getattribute__(name)

        def __setattr__(self, name, value):
            self[name] = value


def name_for(model_state: Mapping[str, Any]) -> str:
    """The name that a checkpoint of this state asks for in its run folder."""
    return f"{model_state['epoch']:d}.{model_state['batchnum']:d}"
