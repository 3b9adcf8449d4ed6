"""Finds other programs' files under the names that a run is about to write."""

import json
import os
from pathlib import Path

from gpumodel.checkpoint import BEST_LINK, name_order
from gpumodel.checkpoint.contents import MALFORMED
from gpumodel.runs import metadata, metrics
from gpumodel.runs.metadata import RunRecordError
from providers.outputs import is_checkpoint

LONGEST_HEADER = 1000


def make_room(folder: Path, is_resumed: bool, force: bool) -> None:
    """Refuses a folder with such files. With `force` it removes them; of a link, only the link."""
    checks = {metrics.METRICS_FILE: _is_metrics}
    if not is_resumed:  # a run leaves a damaged record, or the user's own choice of the best, as it is
        checks |= {metadata.METADATA_FILE: _is_metadata, BEST_LINK: _is_harmless_best}
    try:
        paths = [folder / name for name in checks if os.path.lexists(folder / name)]
        foreign = [path for path in paths if not checks[path.name](path)]
        for path in foreign:
            if not path.is_symlink() and (not path.is_file() or is_checkpoint(path)):
                raise RunRecordError(f"{path} is in this run's way. Move it, or name another folder.")
        if foreign and not force:
            raise RunRecordError(
                f"This run would replace {' and '.join(map(str, foreign))}, which gpumodel did not write. "
                "Name another folder, or give --force."
            )
        for path in foreign:
            path.unlink()
    except OSError as error:
        raise RunRecordError(f"{error.filename}: {error.strerror}. Name another folder for this run.") from error


def _is_metrics(path: Path) -> bool:
    """Whether the file is ours. A power cut may have left only the start of the header, or zeros."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(LONGEST_HEADER)
    return metrics.HEADER_LINE.startswith(first.rstrip(b"\0")) or _has_format(first, metrics.HEADER["format"])


def _is_metadata(path: Path) -> bool:
    return path.is_file() and _has_format(path.read_bytes(), metadata.HEADER["format"])


def _is_harmless_best(path: Path) -> bool:
    """Whether it can stay. A live link would be moved, and a checkpoint would pass for this run's."""
    if path.is_symlink():
        return not path.exists() and bool(name_order(str(path.readlink())))
    return not (path.is_file() and is_checkpoint(path))


def _has_format(document: bytes, name: object) -> bool:
    try:
        return bool(json.loads(document)["format"] == name)
    except MALFORMED:
        return False
