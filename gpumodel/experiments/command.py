"""What the verbs that take the training command's options have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpumodel.checkpoint import Checkpoint
from gpumodel.errors import UserError
from gpumodel.model import ConvNet
from gpumodel.options import OptionsParser
from gpumodel.options.parser import launch_words

MODES = ("test_only", "check_grads", "write_features", "test_out")


@dataclass(frozen=True)
class Command:
    verb: str
    typed: Sequence[str]  # all that followed the verb, for the run's record
    training_words: Sequence[str]  # those that are options of `gpumodel train`

    def options(self, *more_words: str) -> tuple[OptionsParser, Checkpoint | None]:
        op, launched = ConvNet.get_options_parser(), launch_words(self.typed)
        op.program = launched if launched[-1] == self.verb else ["gpumodel", self.verb]
        op, checkpoint = ConvNet.parse_options(op, [*self.training_words, *more_words])
        op.arguments = list(self.typed)
        for name in MODES:
            if op.options[name].is_on:
                raise UserError(f"gpumodel {self.verb} takes no {op.options[name].prefixed_letter}. Leave it out.")
        return op, checkpoint
