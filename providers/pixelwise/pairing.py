"""Finds the mask or the target of each picture, by the files' names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from providers.datasets.splitting import TRAIN, part_called, part_named_in
from providers.errors import UserError
from providers.paths import find_files
from providers.pixelwise.marks import Source

Key = Callable[[Path], Hashable]  # of a path from its top folder

ENDINGS = {".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
ENDINGS |= {".pbm", ".pgm", ".ppm", ".pnm"}
_JPEG_ENDINGS = {".jpg", ".jpeg"}
_TARGET_WORDS = (
    "masks?|labels?|lbl|seg|segmentations?|gt|groundtruths?|ground_truths?|annotations?|anno?|trimaps?|manual1?"
    "|gtfine_labelids|gtfine|targets?|clean"
)
_PICTURE_WORDS = "images?|imgs?|pictures?|photos?|inputs?|noisy|raw|rgb|sat|leftimg8bit|training|test"
_ANY_WORD = f"{_TARGET_WORDS}|{_PICTURE_WORDS}"
_NAMES_TARGET = re.compile(rf"(?<![a-z])({_TARGET_WORDS})(?![a-z])")
_AFFIX = re.compile(rf"^({_ANY_WORD})(?![a-z])[\W_]*|[\W_]*(?<![a-z])({_ANY_WORD})$")
_LAST_WORD = re.compile(r"[\W_]+[^\W\d_][^\W_]*$")


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    picture: Source
    target_name: str = ""
    target: Source | None = None  # None if the picture is its own
    part: str = TRAIN


@dataclass(frozen=True)
class Pairs:
    title: str
    found: list[Pair]
    left_out: list[str] = field(default_factory=list)  # each a file, a colon and the reason


def list_pictures(folder: Path) -> Pairs:
    """For pictures that are their own targets."""
    files, left_out = _pictures_in(folder)
    return Pairs(str(folder), [Pair(str(file), file, part=_part(file, folder)) for file in files], left_out)


def pair_files(folder: Path, target_folder: Path, noun: str) -> Pairs:
    """Tries ways of matching names, and takes the one that pairs the most. `noun` is what a target is called."""
    (pictures, left_out), (targets, others) = _pictures_in(folder), _pictures_in(target_folder)
    left_out = list(dict.fromkeys(left_out + others))
    pictures, targets = _told_apart(pictures, folder, targets, target_folder)
    attempts = (
        (_grouped(pictures, folder, key), _grouped(targets, target_folder, target_key))
        for key, target_key in _keys([_stem(file) for file in targets])
    )
    own, theirs = max(attempts, key=lambda groups: sum(_is_pair(groups[0], groups[1], key) for key in groups[0]))

    found = []
    for key, files in own.items():
        if _is_pair(own, theirs, key):
            [file], [target] = files, theirs[key]
            found.append(Pair(str(file), file, str(target), target, _part(file, folder)))
        elif key in theirs:
            alike = ", ".join(map(str, files + theirs[key]))
            left_out += [f"{file}: which belong together is unclear among {alike}. Rename them." for file in files]
        else:
            left_out += [f"{file}: has no {noun} in {target_folder}." for file in files]
    left_out += [f"{file}: has no picture in {folder}." for key in theirs if key not in own for file in theirs[key]]
    if not found:
        examples = " and ".join(str(files[0]) for files in (pictures, targets) if files)
        raise UserError(
            f"No picture in {folder} has one {noun} in {target_folder}: they hold names like {examples}. "
            f"Give each {noun} its picture's name, as in 17.jpg and 17.png or 17_{noun}.png."
        )
    return Pairs(str(folder), found, left_out)


def _pictures_in(folder: Path) -> tuple[list[Path], list[str]]:
    files = find_files([folder])
    pictures = [file for file in files if file.suffix.lower() in ENDINGS]
    if not pictures:
        raise UserError(f"{folder}: holds no pictures, such as PNG, JPEG or TIFF files. Check the path.")
    return pictures, [f"{file}: not named as a picture is." for file in files if file.suffix.lower() not in ENDINGS]


def _told_apart(
    pictures: list[Path], folder: Path, targets: list[Path], target_folder: Path
) -> tuple[list[Path], list[Path]]:
    """One folder may lie in the other. In the same one, words such as "mask" tell, or else pictures are the JPEGs."""
    top, target_top = folder.resolve(), target_folder.resolve()
    if top != target_top:
        if target_top.is_relative_to(top):
            pictures = [file for file in pictures if not file.is_relative_to(folder / target_top.relative_to(top))]
        elif top.is_relative_to(target_top):
            targets = [file for file in targets if not file.is_relative_to(target_folder / top.relative_to(target_top))]
        return pictures, targets
    names = [file.relative_to(folder) for file in pictures]
    chosen = {name for name in names if _NAMES_TARGET.search(str(name).casefold())}
    if len(chosen) in (0, len(names)):
        chosen = {name for name in names if name.suffix.lower() not in _JPEG_ENDINGS}
    return [folder / name for name in names if name not in chosen], [
        target_folder / name for name in names if name in chosen
    ]


def _keys(target_stems: Sequence[str]) -> Iterator[tuple[Key, Key]]:
    """Yields a key for pictures and one for targets, the strictest first."""
    endings = Counter(match[0] for match in map(_LAST_WORD.search, target_stems) if match)
    ending = max(endings, key=endings.__getitem__, default="")  # the targets' own, such as _L

    def without_ending(path: Path) -> str:
        return _stem(path).removesuffix(ending)

    def joined(place: Key, name: Key) -> Key:
        return lambda path: (place(path), name(path))

    for place in _folders, _folders_without_roles, lambda path: ():
        for name, target_name in (_stem, _stem), (_bare_stem, _bare_stem), (_stem, without_ending):
            yield joined(place, name), joined(place, target_name)


def _stem(path: Path) -> str:
    """macOS stores accents apart from their letters, and some tools name a mask 17.jpg.png."""
    stem = Path(path.stem)
    return unicodedata.normalize("NFC", stem.stem if stem.suffix.lower() in ENDINGS else path.stem).casefold()


def _bare_stem(path: Path) -> str:
    stem = _stem(path)
    while (bare := _AFFIX.sub("", stem)) != stem:
        stem = bare
    return stem


def _folders(path: Path) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", name).casefold() for name in path.parent.parts)


def _folders_without_roles(path: Path) -> tuple[str, ...]:
    return tuple(filter(None, (part_named_in(name) or _AFFIX.sub("", name) for name in _folders(path))))


def _grouped(files: Sequence[Path], top: Path, key: Key) -> dict[Hashable, list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(_below(file, top))].append(file)
    return dict(groups)


def _is_pair(pictures: dict[Hashable, list[Path]], targets: dict[Hashable, list[Path]], key: Hashable) -> bool:
    return len(pictures[key]) == len(targets.get(key, ())) == 1


def _below(file: Path, top: Path) -> Path:
    return Path(file.name) if file == top else file.relative_to(top)


def _part(file: Path, top: Path) -> str:
    """That of the first folder on the way whose name says one, as val and val_images do."""
    names = (part_called(name) or part_called(_AFFIX.sub("", name)) for name in _folders(_below(file, top)))
    return next(filter(None, names), TRAIN)
