"""Typed options: defaults, set-once, excuses, requires, and the merge on resume."""

from gpumodel.options.option import Option, OptionExpression
from gpumodel.options.parser import BuiltinValues, OptionsParser
from gpumodel.options.stored import options_from_json, options_to_json
from gpumodel.options.values import (
    BooleanOptionParser,
    DurationOptionParser,
    FloatOptionParser,
    IntegerOptionParser,
    KeyValueOptionParser,
    ListOptionParser,
    OptionException,
    OptionMissingException,
    OptionParser,
    PathOptionParser,
    RangeOptionParser,
    StringOptionParser,
)

__all__ = [
    "BooleanOptionParser",
    "BuiltinValues",
    "DurationOptionParser",
    "FloatOptionParser",
    "IntegerOptionParser",
    "KeyValueOptionParser",
    "ListOptionParser",
    "Option",
    "OptionException",
    "OptionExpression",
    "OptionMissingException",
    "OptionParser",
    "OptionsParser",
    "PathOptionParser",
    "RangeOptionParser",
    "StringOptionParser",
    "options_from_json",
    "options_to_json",
]
