"""Lists the images of a folder that has a folder for each class, perhaps inside train/ and val/."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path

from providers.datasets.listing import Labelling, Listing, numbered
from providers.datasets.splitting import PART_NAMES, TRAIN, part_called, part_named_in
from providers.errors import UserError
from providers.paths import find_files, visible_entries
from providers.tasks import CLASSES


def list_class_folders(src: Path, task: str | None = None) -> Listing:
    """Lists each image with its class and part. It asks if folders could be either, unless `task` is given."""
    roots = _part_folders(src)
    left_out = []
    if roots:
        others = [entry for entry in visible_entries(src) if entry not in roots]
        left_out = [f"{entry}: not in a folder for training or testing." for entry in others]
    elif not task:
        _check_are_classes(src)
    sources: list[tuple[Path, str, str]] = []  # a folder or a file, its class and its part
    for root, part in (roots or {src: TRAIN}).items():
        for entry in visible_entries(_unwrapped(root) if roots else root):
            if entry.is_dir():
                inner = {} if roots else _parts_inside(entry)
                sources += [(path, _class_name(entry), own) for path, own in (inner or {entry: part}).items()]
            else:
                left_out.append(f"{entry}: not in a class's folder.")
    if not sources:
        raise UserError(
            f"{src}: has no folders in it. Put each class's images in a folder of their own, "
            "or give a CSV file of paths and labels instead. Without labels, `gpumodel train` takes --masks, "
            "--targets, --task denoise or --task autoencode."
        )
    numbers = numbered(name for _, name, _ in sources)
    files, labels, parts = [], [], []
    for path, name, part in sources:
        found = find_files([path])
        files += found
        labels += [numbers[name]] * len(found)
        parts += [part] * len(found)
    return Listing(files, Labelling(CLASSES, list(numbers), labels), parts, left_out)


def _part_folders(src: Path) -> dict[Path, str]:
    """The folders in `src` that are parts. There are none if "train" is a class like "bus"."""
    folders = _folders_in(src)
    parts = {folder: part for folder in folders if (part := part_named_in(folder.name))}
    plain = {folder: part for folder, part in parts.items() if part_called(folder.name)}
    if len(plain) > 1 and TRAIN in plain.values():  # "train_augmented" or "test_old" beside them are not meant
        parts = plain
    elif any(len(_folders_in(_unwrapped(folder))) > 1 for folder in folders if folder not in parts):
        return {}
    has_classes = any(_folders_in(folder) for folder, part in parts.items() if part == TRAIN)
    if len(parts) > 1 and TRAIN not in parts.values() and len(parts) == len(folders):
        has_classes = all(map(_folders_in, folders))
    return parts if has_classes and (len(set(parts.values())) > 1 or len(folders) == 1) else {}


def _check_are_classes(src: Path) -> None:
    """Refuses folders that may as well be parts: by their names, or because they hold the same folders."""
    folders = _folders_in(src)
    inner = {folder: _folders_in(_unwrapped(folder)) for folder in folders if not _parts_inside(folder)}
    homes = Counter(own.name.casefold() for found in inner.values() for own in found)
    alike = [folder for folder, found in inner.items() if sum(homes[own.name.casefold()] > 1 for own in found) > 1]
    named = [folder for folder in folders if part_named_in(folder.name)]
    plain = [folder for folder in named if part_called(folder.name)]
    rests = {re.sub("|".join(sorted(PART_NAMES, reverse=True)), "", folder.name.casefold()) for folder in named}
    are_paired = len(rests) < len(named)  # as train_cat and test_cat are
    if len(plain) < 2 and not are_paired and not 1 < len(named) == len(folders):
        named = [folder for folder in named if len(inner.get(folder, ())) > 1]
    if doubtful := alike or named:
        raise UserError(
            f"{src}: cannot tell whether {', '.join(repr(folder.name) for folder in doubtful[:4])} name parts of the "
            "data or classes. Name parts train, val and test, each with a folder for each class in it, or give "
            "the training folder alone. If they are classes, give --task classes."
        )


def _parts_inside(folder: Path) -> dict[Path, str]:
    """The parts of a class that has its own, as in cat/train and cat/test. Anything beside them is for training."""
    parts = {entry: part_called(entry.name) for entry in _folders_in(folder)}
    if not parts or not all(parts.values()):
        return {}
    return {entry: parts.get(entry) or TRAIN for entry in visible_entries(folder) if entry.exists()}


def _unwrapped(folder: Path) -> Path:
    """Passes through a lone folder of folders, such as the train/train that unpacking an archive leaves."""
    inner = _folders_in(folder)
    is_wrapper = len(inner) == 1 and inner[0].name.casefold() in (folder.name.casefold(), "images", "data")
    return inner[0] if is_wrapper and _folders_in(inner[0]) else folder


def _folders_in(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def _class_name(folder: Path) -> str:
    """A folder's name as text. macOS stores accents apart from their letters, and Linux allows any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))
