"""Names in a run folder: `<epoch>.<batch>`, with `-2`, `-3`, ... added if another file had that name first."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

BEST_LINK = "best"

_NAME = re.compile(r"([0-9]+)\.([0-9]+)(?:-([0-9]+))?")


def name_for(model_state: Mapping[str, Any]) -> str:
    return f"{model_state['epoch']:d}.{model_state['batchnum']:d}"


def name_order(name: str) -> tuple[int, ...]:
    """Sorts oldest first. It is empty for a name that no checkpoint has."""
    match = _NAME.fullmatch(name)
    return tuple(map(int, match.groups("1"))) if match else ()


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that are named like checkpoints, newest first."""
    files = [path for path in folder.iterdir() if name_order(path.name) and path.is_file()]
    return sorted(files, key=lambda path: name_order(path.name), reverse=True)
