"""Makes a layer type of each section with `type=file.py:Class`: from the user's file, or from the stored steps."""

import inspect
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

from gpumodel.errors import UserError
from gpumodel.net import tracing
from gpumodel.net.errors import LayerParsingError, quoted, suggestion
from gpumodel.net.forms import BOOLEAN, Form, integer, number
from gpumodel.net.ini import IniFile, Section
from gpumodel.net.keys import REQUIRED, Key, Sections
from gpumodel.net.layer import INPUTS, TYPE, Layer
from gpumodel.net.layers.custom import PROGRAM_KEY, Custom, CustomCost, CustomLayer, CustomTrainable
from gpumodel.net.programs import Program, StepError
from providers.paths import expand_home
from providers.user_files import run_user_file

UserTypes = Mapping[str, type[Layer]]  # by section

USER_TYPE = re.compile(r"(.+\.py)\s*:\s*(\w+)", re.IGNORECASE)
OWN = "own_"  # before the attributes that hold the user's keys
FORMS = {bool: BOOLEAN, int: integer(), float: number(), str: Form("text", str)}


def user_types(definition: IniFile, runs_files: bool) -> UserTypes:
    """Only with `runs_files` is any file run, and never for a section that has its steps."""
    types, modules = {}, dict[Path, ModuleType]()
    for name, section in definition.sections.items():
        entry = section.find(TYPE.name)
        if not (entry and (match := USER_TYPE.fullmatch(section.text(entry)))):
            continue
        if program := Sections(section, section).read(Custom.keys["program"]):
            base = CustomCost if program.is_cost else CustomTrainable if program.weights else CustomLayer
            types[name] = _subclass(section, match[0], base, dict.fromkeys(program.keys, (FORMS[str], None)))
        elif runs_files:
            path = _find(section, match[1])
            if path not in modules:
                with _blamed_on(section, path):
                    modules[path] = run_user_file(path, LayerParsingError)
            types[name] = _traced_type(section, match[0], path, _user_class(section, modules[path], path, match[2]))
        else:
            raise _error(section, f"{quoted(match[0])} has no stored {PROGRAM_KEY}, and no file is run for it")
    return types


def _error(section: Section, problem: str) -> LayerParsingError:
    return LayerParsingError(Sections(section, section).place(TYPE).about(section.name, problem))


def _find(section: Section, name: str) -> Path:
    for path in Path(section.file.name).parent / expand_home(name), expand_home(name):
        if path.is_file():
            return path
    raise _error(section, f"{quoted(name)} is neither beside this file nor in the working directory; correct the path")


def _user_class(section: Section, module: ModuleType, path: Path, name: str) -> type[Any]:
    bases = tracing.UserLayer, tracing.UserCost
    classes = {key: item for key, item in vars(module).items() if isinstance(item, type) and item not in bases}
    if name not in classes:
        known = (key for key, item in classes.items() if issubclass(item, bases))
        raise _error(section, f"{path} has no class {quoted(name)}; {suggestion(name, known)}")
    if not (issubclass(found := classes[name], bases) and callable(getattr(found, "forward", None))):
        raise _error(section, f"{name} must derive from gpumodel.custom's Layer or Cost, and have a method forward")
    if issubclass(found, tracing.UserCost) and hasattr(found, "weights"):
        raise _error(section, f"{name} is a cost, which has no weights; put them into a Layer before it")
    return found


@contextmanager
def _blamed_on(section: Section, path: Path, line: int | None = None) -> Iterator[None]:
    """Turns whatever the user's code raises into an error at its last line in that file, or else at `line`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if Path(frame.filename) == path.absolute()), line)
        problem = str(error) if isinstance(error, StepError) else f"{type(error).__name__}: {error}"
        if "Tensor" in problem and not isinstance(error, StepError):
            problem += "; docs/guides/custom-layers.md lists what a Tensor can do"
        raise LayerParsingError(
            f"{path}{f':{line}' if line else ''}: Layer {quoted(section.name)}: {problem}"
        ) from error


def _traced_type(section: Section, title: str, path: Path, user_class: type[Any]) -> type[Layer]:
    with _blamed_on(section, path):
        hints = {key: hint for key, hint in get_type_hints(user_class).items() if key != "forward"}
    if odd := next((key for key, hint in hints.items() if hint not in list(FORMS)), None):
        raise _error(section, f"the key {quoted(odd)} of {user_class.__name__} must be an int, float, bool or str")

    def tracer(layer: Custom) -> Program:
        code = getattr(inspect.unwrap(user_class.forward), "__code__", None)
        with _blamed_on(section, path, code and code.co_firstlineno):
            made = user_class()
            for key in hints:
                setattr(made, key, getattr(layer, OWN + key))
            return tracing.trace(made, list(hints), [source.shape for source in layer.sources])

    base: type[Custom] = CustomCost
    if issubclass(user_class, tracing.UserLayer):
        base = CustomLayer if user_class.weights is tracing.UserLayer.weights else CustomTrainable
    keys = {key: (FORMS[hint], getattr(user_class, key, REQUIRED)) for key, hint in hints.items()}
    return _subclass(section, title, base, keys, tracer=tracer)


def _subclass(
    section: Section, title: str, base: type[Custom], keys: Mapping[str, tuple[Form, Any]], **members: object
) -> type[Layer]:
    """`keys` has the form and the default of each of the user's."""
    taken = {key.name.lower() for key in (TYPE, INPUTS, *base.keys.values())}
    if clash := next((key for key in keys if key.lower() in taken), None):
        raise _error(section, f"{quoted(clash)} is a key of every such layer; give yours another name")
    own = {OWN + key: Key(key, form, "The layer's own", default) for key, (form, default) in keys.items()}
    return type(base.__name__, (base,), {"type": title, "kind": title, **own, **members})
