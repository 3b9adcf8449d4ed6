"""What the experiments that take the training command's options have in common."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumodel.checkpoint import Checkpoint, checkpoint_files
from gpumodel.errors import UserError, warn
from gpumodel.model import ConvNet
from gpumodel.observers import Observer, events
from gpumodel.options import OptionsParser
from gpumodel.options.parser import launch_words

MODES = ("test_only", "check_grads", "write_features", "test_out")


@dataclass(frozen=True)
class Command:
    verb: str
    typed: Sequence[str]  # all that followed the verb, for the run's record
    training_words: Sequence[str]  # those that are options of `gpumodel train`

    def options(self, *more_words: str) -> tuple[OptionsParser, Checkpoint | None]:
        """Parses the training words and some more, and loads the checkpoint that they name."""
        op, launched = ConvNet.get_options_parser(), launch_words(self.typed)
        op.program = launched if launched[-1] == self.verb else ["gpumodel", self.verb]
        op, checkpoint = ConvNet.parse_options(op, [*self.training_words, *more_words])
        op.arguments = list(self.typed)
        for name in MODES:
            if op.options[name].is_on:
                raise UserError(f"gpumodel {self.verb} takes no {op.options[name].prefixed_letter}. Leave it out.")
        return op, checkpoint


class Warnings(Observer):
    """Prints a model's warnings. As its only observer, it leaves no log and no record of a run."""

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.Notice) and event.warning:
            warn(event.text)


def defining_options(op: OptionsParser) -> dict[str, str]:
    """The given options that decide what is trained. A search goes on only with those that it began with."""
    kept = (option for option in op.options.values() if option.save or option.name == "load_file")
    return {option.prefixed_letter: option.get_str_value() for option in kept if option.value_given}


def has_checkpoint(folder: Path) -> bool:
    return folder.is_dir() and bool(checkpoint_files(folder))


@contextmanager
def reading_record(path: Path, version: int, option: str = "--out") -> Iterator[Any]:
    """Gives the JSON of a search's record. What the block finds missing or malformed in it becomes a UserError."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != version:
            raise UserError(f"{path} has format {stored['version']!r}, and this gpumodel reads {version}. Upgrade it.")
        yield stored
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error!r}). Restore it, or use another {option}.") from error
