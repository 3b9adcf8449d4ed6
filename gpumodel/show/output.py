"""What all pictures share: their errors, and the file or window that they go to. Only windows involve pyplot."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from gpumodel.errors import UserError
from gpumodel.net.errors import listed, quoted
from gpumodel.show.fonts import fonts_for
from providers.outputs import OutputPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Item = TypeVar("Item")

COMMAND = "gpumodel show"
SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".eps")
WINDOWLESS_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
NO_WINDOW = "There is no display, or no toolkit to open a window with. Add --out FILE, such as --out picture.png."
MOST_LISTED = 200
# Without these, matplotlib reads a name with dollar signs as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class ShowNetError(UserError):
    """The picture cannot be made from this checkpoint, or has nowhere to go."""


def pick_layer(name: str, layers: Mapping[str, Item], kind: str) -> Item:
    if name not in layers:
        cure = f"Choose from: {listed(list(layers), MOST_LISTED)}" if layers else "This net has none."
        raise ShowNetError(f"{quoted(name)} is no {kind}. {cure}")
    return layers[name]


def check_index(option: str, index: int, count: int, owner: str, things: str) -> None:
    if not 0 <= index < count:
        allowed = f"0 to {count - 1}" if count > 1 else "0"
        raise ShowNetError(f"{option} {index} is not among the {things} of layer {quoted(owner)}. Give {allowed}.")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ShowNetError(f"{path} does not say which format to write. End it with one of: {', '.join(SUFFIXES)}")


def save_figure(figure: "Figure", out: Path | OutputPath, force: bool = False) -> None:
    """Writes a picture in the format that its name ends in. `force` lets a plain path replace a file of another's."""
    if not isinstance(out, OutputPath):
        out = OutputPath(out, "save_figure", force=force, force_option="force=True")
    check_suffix(out.path)
    with out.open() as file:
        write_figure(figure, file, out.path.suffix[1:].lower())


def write_figure(figure: "Figure", file: BinaryIO, file_format: str) -> None:
    """A letter that no installed font has is drawn as a box, without a warning for each."""
    from matplotlib.text import Text

    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    families, _ = fonts_for(text.get_text() for text in texts)
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support .* natively")
        figure.savefig(file, format=file_format)


def file_figure() -> "Figure":
    from matplotlib.figure import Figure

    return Figure()


def window_figure() -> "Figure":
    from matplotlib import pyplot

    try:
        return pyplot.figure()
    except ImportError as error:  # the user's settings name a toolkit that cannot start
        raise ShowNetError(NO_WINDOW) from error


def show_windows() -> None:
    """Opens the windows, and returns once they are closed."""
    from matplotlib import pyplot

    if pyplot.get_backend().lower() in WINDOWLESS_BACKENDS:
        raise ShowNetError(NO_WINDOW)
    pyplot.show()
