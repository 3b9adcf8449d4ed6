"""Runs a user's Python file, such as a provider, an initialiser or a visualizer."""

import sys
import zlib
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from providers.errors import UserError


def run_user_file(path: Path, error_type: type[UserError] = UserError) -> ModuleType:
    """Runs the file as it is now, under a name that hides no other module. It may import the files beside it."""
    path = path.absolute()
    name = f"user_file_{zlib.crc32(bytes(path)):08x}"
    spec = spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)  # dataclasses and pickle look a class's module up there
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Cached bytecode would miss an edit within the same second that keeps the file's size.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SyntaxError as error:
        raise error_type(
            f"{error.filename}:{error.lineno}: {error.msg}. If this is Python 2, see docs/migrating.md."
        ) from error
    except ImportError as error:
        raise error_type(
            f"{path}: {error}. Install what is missing; cuda-convnet's data, convdata and util are now `providers`."
        ) from error
    return module
