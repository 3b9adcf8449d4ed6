"""Where a figure goes: into a file, or a window. Only windows involve pyplot."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpumodel.show.errors import ShowNetError
from providers.outputs import OutputPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COMMAND = "gpumodel show"
SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".eps")
WINDOWLESS_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
NO_WINDOW = "There is no display, or no toolkit to open a window with. Add --out FILE, such as --out picture.png."


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ShowNetError(f"{path} does not say which format to write. End it with one of: {', '.join(SUFFIXES)}")


def save_figure(figure: "Figure", out: Path | OutputPath, force: bool = False) -> None:
    """Writes a picture in the format that its name ends in. `force` lets a plain path replace a file of another's."""
    if not isinstance(out, OutputPath):
        out = OutputPath(out, "save_figure", force=force, force_option="force=True")
    check_suffix(out.path)
    with out.open() as file:
        figure.savefig(file, format=out.path.suffix[1:].lower())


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
    """Returns once they are closed."""
    from matplotlib import pyplot

    if pyplot.get_backend().lower() in WINDOWLESS_BACKENDS:
        raise ShowNetError(NO_WINDOW)
    pyplot.show()
