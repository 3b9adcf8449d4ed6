"""Draws pictures of the run at an interval or after --test-only, and calls the user's own visualizer."""

import re
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpumodel.observers import Observer, events
from gpumodel.options import OptionException
from providers.atomic import writing
from providers.paths import expand_home

if TYPE_CHECKING:
    from gpumodel.model import ConvNet

SNAPSHOTS_FOLDER = "snapshots"


def wants_pictures(model: "ConvNet") -> bool:
    """A mere test draws only what its own command line asks for."""
    return bool(model.settings.snapshot_freq) and (not model.test_only or model.settings.is_given_now("snapshot_freq"))


class Snapshots(Observer):
    model: "ConvNet"

    def __enter__(self) -> None:
        from gpumodel.model.pictures import Pictures

        self._pictures = Pictures(self.model)
        self._folder = Path()
        self._failed: set[str] = set()
        wanted = self.model.settings.visualizer_class
        self._visualizer = _load_visualizer(wanted) if wanted else None

    def notify(self, event: events.Event) -> None:
        model = self.model
        interval = model.settings.snapshot_freq or model.testing_freq
        match event:
            case events.WorkBegan(folder):
                self._folder = folder / SNAPSHOTS_FOLDER
            case events.RoundFinished() if model.get_num_batches_done() % interval == 0:
                self._take(self._folder / f"{model.epoch}.{model.batchnum}")
            case events.TestFinished() if model.test_only:
                folder = Path(model.save_file, SNAPSHOTS_FOLDER, f"{model.epoch}.{model.batchnum}")
                self._take(folder)
                model.notify(events.Notice(f"Drew into {folder}"))

    def _take(self, folder: Path) -> None:
        from gpumodel.show.output import file_figure

        if wants_pictures(self.model):
            for name, draw in self._pictures.drawings():
                with self._surviving(f"The snapshot {name}"):
                    draw(figure := file_figure())
                    with writing(folder / (re.sub(r"[^\w.-]", "_", name) + ".png")) as file:
                        figure.savefig(file, format="png")
        if self._visualizer is not None:
            with self._surviving(f"The visualizer {self.model.settings.visualizer_class}"):
                folder.mkdir(parents=True, exist_ok=True)
                self._visualizer.draw(self.model, folder)

    @contextmanager
    def _surviving(self, subject: str) -> Iterator[None]:
        """In training a failure is reported once, unless the picture works again in between."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if self.model.test_only:
                cure = "Mend it, or give --save-file a folder that can be written."
                raise OptionException(f"{subject} failed: {_described(error)}. {cure}") from error
            if subject not in self._failed:
                text = f"{subject} failed, but training goes on: {_described(error)}"
                self.model.notify(events.Notice(text, warning=True))
            self._failed.add(subject)
        else:
            self._failed.discard(subject)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _load_visualizer(wanted: str) -> Any:
    file, _, name = wanted.rpartition(":")
    path = expand_home(file)
    if path.suffix != ".py" or not path.is_file():
        raise OptionException(f"--visualizer {wanted}: give file.py:Class, with a file that exists.")
    try:
        kind = runpy.run_path(str(path)).get(name)
        if hasattr(kind, "draw") and callable(kind):
            return kind()
    except Exception as error:
        raise OptionException(f"--visualizer {wanted} cannot be loaded ({_described(error)}). Mend it.") from error
    raise OptionException(f"--visualizer {wanted}: {file} needs a class {name} with a method draw(model, folder).")
