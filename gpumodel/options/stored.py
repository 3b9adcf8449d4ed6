"""Options as plain JSON values, for checkpoints. No parser, default or expression is stored."""

from collections.abc import Mapping
from typing import Any

from gpumodel.options import values
from gpumodel.options.option import Option, OptionExpression, StoredText
from gpumodel.options.parser import OptionsParser

_PARSERS = {
    parser.get_type_str(): parser
    for parser in (
        values.IntegerOptionParser,
        values.SidesOptionParser,
        values.FloatOptionParser,
        values.DurationOptionParser,
        values.StringOptionParser,
        values.PathOptionParser,
        values.BooleanOptionParser,
        values.RangeOptionParser,
        values.KeyValueOptionParser,
    )
}


def options_to_json(op: OptionsParser) -> dict[str, Any]:
    return {name: _record(option) for name, option in op.options.items()}


def _record(option: Option) -> dict[str, Any]:
    value = option.recorded
    if not option.save:
        value = None if isinstance(option.default, OptionExpression) else option.default
    plain = _is_plain(value)
    return {
        "letter": option.letter,
        "desc": option.desc,
        "type": option.parser.get_type_str(),
        "value" if plain else "text": value if plain else option.parser.to_string(value),
        "given": option.save and option.value_given,
        "directory": option.directory,
        "relative_to": option.relative_to,
    }


def _is_plain(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    return value is None or type(value) in (bool, int, float, str)


def options_from_json(records: Mapping[str, Mapping[str, Any]]) -> OptionsParser:
    """A parser that holds the stored values, ready for `merge_from`."""
    op = OptionsParser()
    for name, record in records.items():
        value = StoredText(record["text"]) if "text" in record else record["value"]
        parser = _PARSERS.get(record["type"], values.OptionParser)
        op.options[name] = option = Option(
            letter=str(record["letter"]),
            name=str(name),
            desc=str(record["desc"]),
            parser=parser if parser.is_type(value) else values.OptionParser,
            optional=True,
            relative_to=str(record.get("relative_to", "")),
            recorded=value,
            value_given=bool(record["given"]),
            inherited=True,
        )
        option.directory = str(record.get("directory", option.directory))
    return op
