"""From the value of --data-provider to a class."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from providers import folder
from providers.errors import DataProviderException
from providers.paths import expand_home
from providers.pickles import StrPath
from providers.user_files import run_user_file

dp_types: dict[str, str] = {}  # name to description
dp_classes: dict[str, Any] = {}

_DUMMY_NAME = re.compile(r"(dummy(?:-.+)?)-([1-9][0-9]*)")
_run_once = cache(run_user_file)  # so that the training and the test provider are of one class


@dataclass(frozen=True)
class FoundProvider:
    name: str
    factory: Any
    dummy_dims: int | None = None


def find_provider(name: str) -> FoundProvider:
    if (dummy := _DUMMY_NAME.fullmatch(name)) and f"{dummy[1]}-n" in dp_classes:
        return FoundProvider(name, dp_classes[f"{dummy[1]}-n"], int(dummy[2]))
    if name in dp_classes:
        if name.startswith("dummy-") and name.endswith("-n"):
            raise DataProviderException(f"Data provider {name}: put the size of a case for n, as in {name[:-1]}192.")
        return FoundProvider(name, dp_classes[name])
    file, _, class_name = name.rpartition(":")
    if file.endswith(".py"):
        path = expand_home(file).resolve()
        return FoundProvider(f"{path}:{class_name}", _class_in_file(path, class_name))
    raise DataProviderException(
        f"No such data provider: {name}. Use file.py:Class for your own, or one of {', '.join(sorted(dp_types))}. "
        "A name that a script registers is known to that script alone."
    )


def infer_name(data_dir: StrPath, batches: list[int] | None = None) -> str:
    """The provider that suits a folder. A batch, the first of `batches`, is read only if the meta leaves doubt."""
    meta = folder.read_meta(data_dir)
    if name := meta.get("dp_type"):
        name = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        if name not in dp_classes:  # never file.py:Class, or a data folder could run code
            raise DataProviderException(
                f"{data_dir}: its {folder.BATCH_META_FILE} asks for the provider {name!r}, which is not registered. "
                "Name one with --data-provider (file.py:Class for your own)."
            )
        return str(name)
    if "dims" in meta:
        return "matrices"
    if ("batch_size" in meta or "color_pca" in meta) and _holds_jpegs(data_dir, batches):
        return "image"
    if "data_mean" in meta:
        return "cifar"
    folder.refuse_cifar_download(data_dir)
    raise DataProviderException(
        f"{data_dir}: cannot tell which provider reads it, as its {folder.BATCH_META_FILE} has none of "
        "'dp_type', 'dims' and 'data_mean'. Name one with --data-provider (file.py:Class for your own)."
    )


def _holds_jpegs(data_dir: StrPath, batches: list[int] | None) -> bool:
    first = (batches or folder.batch_numbers(data_dir) or [1])[0]
    folder.check_batches_exist(data_dir, [first])
    path = folder.batch_path(data_dir, first)
    parts = folder.numbered_parts(path) or (folder.folder_parts(path) if path.is_dir() else [path])
    batch = folder.read_batch_file(parts[0])
    return isinstance(batch, dict) and any(isinstance(image, bytes | str) for image in batch.get("data", [])[:1])


def _class_in_file(path: Path, class_name: str) -> type:
    if not path.is_file():
        raise DataProviderException(f"{path}: no such file. Check the path in --data-provider.")
    module = _run_once(path, DataProviderException)
    classes = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and hasattr(value, "get_next_device_batch")
    }
    if class_name not in classes:
        own = ", ".join(name for name, value in classes.items() if value.__module__ == module.__name__)
        raise DataProviderException(
            f"{path}: has no subclass of providers.DataProvider named {class_name!r}; it defines {own or 'none'}."
        )
    return classes[class_name]
