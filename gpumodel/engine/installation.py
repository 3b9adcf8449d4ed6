"""How this copy was installed: what its extras pin, and the commands that complete or mend it.

No command names gpumodel itself, since that name on an index may be a stranger's.
"""

import functools
import json
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from gpumodel.engine.wheels import wheel_files, wheel_version
from providers.errors import pip_command

ROOT = Path(__file__).parents[2]  # the checkout, or site-packages


def is_checkout() -> bool:
    return (ROOT / "csrc/include/gpumodel.h").exists()


@functools.cache
def _own() -> metadata.Distribution | None:
    """An editable install has its record away from the package."""
    return next(iter(metadata.distributions(name="gpumodel", path=[str(ROOT), *sys.path])), None)


def _requirements() -> list[str]:
    return (own.requires or []) if (own := _own()) else []


def _origin() -> str | None:
    """The URL of the wheel, sdist, folder or repository that pip was given."""
    record = json.loads(((own := _own()) and own.read_text("direct_url.json")) or "{}")
    if vcs := record.get("vcs_info"):
        return f"{vcs['vcs']}+{record['url']}@{vcs['commit_id']}"
    url: str | None = record.get("url")
    return url


def companion(extra: str) -> str:
    """The name of the wheel in which `make wheel` puts an extra's library."""
    return f"gpumodel-{extra}"


def pinned_version(extra: str) -> str | None:
    """That of the companion which this copy goes with. One that was built from source has none, and compiles."""
    lines = [] if is_checkout() else _requirements()
    return next((found[1] for line in lines if (found := re.match(rf"{companion(extra)}==([\w.+]+)", line))), None)


def companion_library(extra: str, name: str) -> Path | None:
    installed = wheel_version(companion(extra))
    fits = installed and installed == pinned_version(extra)
    return next(iter(wheel_files(companion(extra), [name])), None) if fits else None


def extra_advice(extra: str) -> str:
    """How to add an extra to this copy."""
    if version := pinned_version(extra):
        return _companion_advice(extra, version)
    has_own_venv = Path(sys.prefix).resolve() == (ROOT / ".venv").resolve()
    if extra in ("cuda", "onednn") and is_checkout() and (has_own_venv or not _own()):
        return _make_advice(extra)
    from packaging.requirements import Requirement  # only now, since every run loads this module

    listed = map(Requirement, _requirements())
    needs = [
        f"{need.name}{need.specifier}" for need in listed if need.marker and need.marker.evaluate({"extra": extra})
    ]
    return f"run `{pip_command('install', *needs)}`" if needs else f"see the extra [{extra}] in docs/start/install.md"


def _companion_advice(extra: str, version: str) -> str:
    def command(folder: str) -> str:
        return f"run `{pip_command('install', '--find-links', folder, f'{companion(extra)}=={version}')}`"

    folder = Path(unquote(_origin() or "").removeprefix("file://")).parent
    if folder.is_absolute() and any(folder.glob(f"gpumodel_{extra}-{version}-*.whl")):
        return command(str(folder))
    return f"{command('DIR')}, where DIR has the wheels that `make wheel` wrote with this one"


def repair_advice() -> str:
    """How to get the CPU library back."""
    if is_checkout():
        return _make_advice()
    origin = _origin()
    return f"run `{pip_command('install', '--force-reinstall', '--no-deps', origin)}`" if origin else "install it again"


def _make_advice(*goal: str) -> str:
    place = [] if Path.cwd() == ROOT else ["-C", str(ROOT)]
    return f"run `{shlex.join(['make', *place, *goal])}`"
