"""Draws pictures of the run at an interval or after --test-only, and calls the user's own visualizer."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpumodel import show
from gpumodel.checkpoint import Output
from gpumodel.driver.feeds import Feed
from gpumodel.model.options import Settings
from gpumodel.model.session import Session
from gpumodel.net import Net, State
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.observers import ObservedModel, Observer, events
from gpumodel.options import OptionException
from gpumodel.show.output import file_figure, write_figure
from gpumodel.show.predictions import Predicting
from providers.atomic import writing
from providers.paths import expand_home
from providers.user_files import run_user_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SNAPSHOTS_FOLDER = "snapshots"


class PicturedModel(ObservedModel, Predicting, Protocol):
    settings: Settings
    session: Session
    save_file: str
    run_seed: int
    testing_freq: int
    train_outputs: list[Output]
    test_outputs: list[Output]

    def make_feed(self, batch_range: list[int]) -> Feed: ...
    def load_aside(self, feed: Feed) -> Any: ...


def wants_pictures(settings: Settings, test_only: int) -> bool:
    """Whether --snapshot-freq counts. A mere test draws only what its own command line asks for."""
    return bool(settings.snapshot_freq) and (not test_only or settings.is_given_now("snapshot_freq"))


def filter_layers(net: Net) -> Iterator[str]:
    """The layers that look at the image itself, whose filters therefore mean something to the eye."""
    above_weights: set[str] = set()
    for name, layer in net.layers.items():
        if above_weights.intersection(layer.inputs):
            above_weights.add(name)
        elif isinstance(layer, WeightLayer):
            above_weights.add(name)
            if isinstance(layer, FilterLayer) or layer.sources[0].shape.pixels > 1:
                yield name


def filter_images(net: Net, layers: State) -> dict[str, Any]:
    return {f"filters/{name}": show.filter_sheet(net, layers, name).pixels for name in filter_layers(net)}


class Snapshots(Observer):
    model: PicturedModel

    def __enter__(self) -> None:
        self._folder = Path()
        self._failed: set[str] = set()
        self._batch: Any = None  # whose predictions are drawn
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
        if wants_pictures(self.model.settings, self.model.test_only):
            for name, draw in self._drawings():
                with self._surviving(f"The snapshot {name}"):
                    draw(figure := file_figure())
                    with writing(folder / (re.sub(r"[^\w.-]", "_", name) + ".png")) as file:
                        write_figure(figure, file, "png")
        if self._visualizer is not None:
            with self._surviving(f"The visualizer {self.model.settings.visualizer_class}"):
                folder.mkdir(parents=True, exist_ok=True)
                self._visualizer.draw(self.model, folder)

    def _drawings(self) -> Iterator[tuple[str, Callable[["Figure"], None]]]:
        """Gives the name of each picture's file, and the function that draws it."""
        net = self.model.session.net
        for name in filter_layers(net):
            yield f"filters-{name}", partial(self._draw_filters, name)
        trained = self.model.train_outputs
        for name, values in self.model.get_costs_per_case(trained[-1]).items() if trained else ():
            for index in range(min(len(values), 2)):
                yield f"cost-{name}-{index}", partial(self._draw_cost, name, index)
        if hasattr(self.model.test_data_provider, "get_plottable_data"):
            judged = dict.fromkeys(cost.inputs[-1] for cost in net.costs.values())
            for name in (name for name in judged if isinstance(net.layers[name], Softmax)):
                yield f"predictions-{name}", partial(self._draw_predictions, name)

    def _draw_filters(self, name: str, figure: "Figure") -> None:
        show.draw_filters(figure, show.filter_sheet(self.model.session.net, self.model.session.layers, name))

    def _draw_cost(self, name: str, index: int, figure: "Figure") -> None:
        model = self.model
        curves = show.cost_curves(
            model.session.net,
            name,
            model.train_outputs,
            model.test_outputs,
            batches_per_epoch=len(model.train_batch_range),
            test_freq=model.testing_freq,
            index=index,
            tested_after=model.run_progress.tested_after,
        )
        show.draw_cost(figure, curves)

    def _draw_predictions(self, name: str, figure: "Figure") -> None:
        """Draws the same cases each time, so that one can watch them being learnt."""
        model = self.model
        if self._batch is None:
            self._batch = model.load_aside(model.make_feed(model.test_batch_range[:1]))
        predictor = show.BatchPredictor(model, name, self._batch)
        show.draw_predictions(figure, predictor.sample(np.random.default_rng(model.run_seed)))

    @contextmanager
    def _surviving(self, subject: str) -> Iterator[None]:
        """Lets training survive a failure, which is reported once unless the picture works again in between."""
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
        kind = getattr(run_user_file(path), name, None)
        if hasattr(kind, "draw") and callable(kind):
            return kind()
    except Exception as error:
        raise OptionException(f"--visualizer {wanted} cannot be loaded ({_described(error)}). Mend it.") from error
    raise OptionException(f"--visualizer {wanted}: {file} needs a class {name} with a method draw(model, folder).")
