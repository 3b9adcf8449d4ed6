"""`ShowConvNet`: a checkpoint, and the pictures that the options ask of it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpumodel.checkpoint import BEST_LINK, Checkpoint, load_for_use
from gpumodel.checkpoint.contents import HISTORIES
from gpumodel.errors import warn
from gpumodel.inference.batches import BatchChecker
from gpumodel.inference.trained import TrainedNet, starting_entries
from gpumodel.model.convnet import ConvNet
from gpumodel.model.layers import Layers
from gpumodel.net import DataSpec, arrange_state, restore_net
from gpumodel.observers.events import Detail, Notice
from gpumodel.options import BooleanOptionParser as Flag
from gpumodel.options import IntegerOptionParser as Integer
from gpumodel.options import OptionsParser
from gpumodel.options import StringOptionParser as String
from gpumodel.options.usage import values_table
from gpumodel.show import output
from gpumodel.show.curves import cost_curves, draw_cost
from gpumodel.show.filters import draw_filters, filter_sheet
from gpumodel.show.output import ShowNetError
from gpumodel.show.predictions import BatchPredictor, draw_predictions, probability_layer, save_predictions
from providers.outputs import OutputPath
from providers.paths import expand_home

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Those of `ConvNet` that can be given. The checkpoint has the others.
DATA = ("data_path", "train_batch_range", "test_batch_range", "dp_type", "dp_param", "inner_size", "scalar_mean")
TESTING = ("multiview_test", "test_views", "write_features", "feature_path")
DEVICE = ("gpu", "device", "precision", "threads")
KEPT = (*DATA, *TESTING, *DEVICE, "force_replace")


class ShowConvNet(ConvNet):
    """The model behind shownet.py. Each `plot_` method gives its figure, which without --out is one of pyplot's."""

    show_cost: str
    cost_idx: int
    smooth_test_errors: int
    show_filters: str
    input_idx: int
    channels: int
    no_rgb: int
    yuv_to_rgb: int
    norm_filters: int
    local_plane: int
    show_preds: str
    only_errors: int
    save_preds: str

    @classmethod
    def get_options_parser(cls) -> OptionsParser:
        return _show_options(super().get_options_parser())

    def __init__(
        self, op: OptionsParser, load_dic: Mapping[str, Any] | None, dp_params: Mapping[str, Any] | None = None
    ) -> None:
        if not load_dic:
            raise ShowNetError("There is nothing to show. Name a checkpoint or a run folder with --load-file.")
        self._checkpoint = checkpoint = _with_best_weights(Checkpoint.of(load_dic))
        out = op.builtin("out")
        self._out = expand_home(out.value) if out and out.value else None
        if self._out:
            output.check_suffix(self._out)
        _add_training_options(op)
        super().__init__(op, checkpoint, dp_params)

    # Construction: costs and filters need neither data nor a device.

    @property
    def _runs_the_net(self) -> bool:
        return bool(self.show_preds or self.settings.write_features)

    def init_data_providers(self) -> None:
        if self._runs_the_net:
            super().init_data_providers()

    def init_model_state(self) -> None:
        """Builds the net from the checkpoint alone, since the run's parameter file may have changed or gone."""
        trained = TrainedNet(self._checkpoint)
        self.net = trained.net
        if self.show_preds:
            probability_layer(self.net, self.show_preds)  # a wrong name is refused before the device starts
        if self._runs_the_net:
            provider = self.test_data_provider
            data = DataSpec(lambda matrix: provider.get_data_dims(idx=matrix))
            self.net = restore_net(self.net.describe(), data=data, source=trained.source)
            self.check_matrices = BatchChecker(self.net)
            self.set_driver()
        self.model_state["layers"] = Layers(arrange_state(self.net, trained.layers))
        for key, value in starting_entries().items():
            self.model_state.setdefault(key, value)

    def init_model_lib(self) -> None:
        if self._runs_the_net:
            super().init_model_lib()

    # Pictures

    def run(self) -> None:
        plots = self._plots_asked_for()
        if not (plots or self.settings.write_features):
            raise ShowNetError("Say what to show: --show-cost, --show-filters or --show-preds, with a layer's name.")
        outs = self._output_paths(list(plots))
        self._print_options()
        if self._checkpoint.is_best and (self.show_filters or self._runs_the_net):
            self.notify(Notice(f"Taking {self._checkpoint.title}."))
        figures = {kind: figure for kind, plot in plots.items() if (figure := plot())}
        for kind, out in outs.items():
            output.save_figure(figures[kind], out)
            self.notify(Notice(f"Wrote {out.path}"))
        if self.settings.write_features:
            super().run()
        has_pictures = self.show_cost or self.show_filters or (self.show_preds and not self.save_preds)
        if has_pictures and not self._out:
            output.show_windows()

    def _output_paths(self, kinds: list[str]) -> dict[str, OutputPath]:
        """Gives the file of each picture. All are checked before any is drawn."""
        if not (out := self._out):
            return {}
        drawn = [kind for kind in kinds if not (kind == "preds" and self.save_preds)]
        paths = {kind: out.with_stem(f"{out.stem}-{kind}") if len(drawn) > 1 else out for kind in drawn}
        return {
            kind: OutputPath(path, output.COMMAND, force=bool(self.watching.force_replace))
            for kind, path in paths.items()
        }

    def _print_options(self) -> None:
        own = self.get_options_parser().options
        options = self.op.get_options_list(self.op.SORT_DESC)
        self.notify(Detail(values_table([option for option in options if option.name in own])))

    def _plots_asked_for(self) -> dict[str, Callable[[], "Figure | None"]]:
        plots = {"cost": self.plot_cost, "filters": self.plot_filters, "preds": self.plot_predictions}
        return {kind: plot for kind, plot in plots.items() if getattr(self, f"show_{kind}")}

    def _new_figure(self) -> "Figure":
        return output.file_figure() if self._out else output.window_figure()

    def plot_cost(self) -> "Figure":
        curves = cost_curves(
            self.net,
            self.show_cost,
            self.train_outputs,
            self.test_outputs,
            batches_per_epoch=len(self.train_batch_range),
            test_freq=self.testing_freq,
            index=self.cost_idx,
            smoothing=len(self.test_batch_range) if self.smooth_test_errors and self.test_one else 1,
            tested_after=self.run_progress.tested_after,
            closing_tests=self.run_progress.extra_tests,
        )
        if not curves.tests_are_in_place:
            text = f"This run did not always test every {self.testing_freq} batches, so its tests are out of place."
            self.notify(Notice(text, warning=True))
        draw_cost(figure := self._new_figure(), curves)
        return figure

    def plot_filters(self) -> "Figure":
        sheet = filter_sheet(
            self.net,
            self.layers,
            self.show_filters,
            input_idx=self.input_idx,
            channels=self.channels,
            plane=self.local_plane,
            rgb=not self.no_rgb,
            yuv_to_rgb=bool(self.yuv_to_rgb),
            normalise=bool(self.norm_filters),
        )
        draw_filters(figure := self._new_figure(), sheet)
        return figure

    def plot_predictions(self) -> "Figure | None":
        """Draws some predictions. With --save-preds it writes a tar file instead, and gives None."""
        predictor = BatchPredictor(self, self.show_preds, self._first_test_batch())
        if self.save_preds:
            self._save_predictions(predictor)
            return None
        shown = predictor.sample(np.random.default_rng(), bool(self.only_errors))
        draw_predictions(figure := self._new_figure(), shown)
        return figure

    def _first_test_batch(self) -> Any:
        with self.run_context():  # whatever runs next then starts again at the first batch
            return self.load_batch(train=False)

    def _save_predictions(self, predictor: BatchPredictor) -> None:
        run_name = Path(self._checkpoint.source).resolve().parent.name
        path = save_predictions(
            predictor, expand_home(self.save_preds), run_name, bool(self.only_errors), bool(self.watching.force_replace)
        )
        self.notify(Notice(f"Wrote {path}"))


def _with_best_weights(newest: Checkpoint) -> Checkpoint:
    """Takes a run folder's best checkpoint if it keeps one, as `predict` does. The costs still cover the whole run."""
    if not (newest.path and newest.from_folder and newest.path.with_name(BEST_LINK).exists()):
        return newest
    best = load_for_use(newest.path.parent)
    for warning in best.warnings:
        warn(warning)
    state = best.model_state | {key: newest.model_state[key] for key in HISTORIES}
    return replace(newest, model_state=state, path=best.path, name=best.name, is_best=best.is_best)


def _show_options(training: OptionsParser) -> OptionsParser:
    op = OptionsParser(
        "Plots a checkpoint's costs, filters or predictions, in windows or into files.",
        "--load-file runs/first --show-cost logprob --cost-idx 1 --out errors.png",
    )
    op.options["load_file"] = load_file = training.options["load_file"]
    load_file.default = None
    _add_picture_options(op)
    for name in KEPT:
        op.options[name] = training.options[name]
        op.options[name].optional = True
    return op


def _add_picture_options(op: OptionsParser) -> None:
    add = partial(op.add_option, save=False, group="Output")
    add("out", "out", String, "Picture file, in place of a window", default="", yields=True)

    add = partial(add, group="Costs")
    add("show-cost", "show_cost", String, "Cost layer to plot", default="")
    add("cost-idx", "cost_idx", Integer, "Cost value; 1 is the error rate", default=0, minimum=0)
    add("smooth-test-errors", "smooth_test_errors", Flag, "Average tests over the test range", default=1)

    add = partial(add, group="Filters", default=0)
    add("show-filters", "show_filters", String, "Layer whose filters to show", default="")
    add("input-idx", "input_idx", Integer, "Input whose filters to show", minimum=0)
    add("channels", "channels", Integer, "Channels of an fc layer's input", minimum=0)
    add("local-plane", "local_plane", Integer, "Filter of a local layer to show", minimum=0)
    add("no-rgb", "no_rgb", Flag, "Show three channels apart, in grey")
    add("yuv-to-rgb", "yuv_to_rgb", Flag, "Convert filters from YUV")
    add("norm-filters", "norm_filters", Flag, "Give all filters the same contrast")

    add = partial(add, group="Predictions", default="")
    add("show-preds", "show_preds", String, "Layer whose predictions to show")
    add("only-errors", "only_errors", Flag, "Show only the mistakes", default=0, requires=["show_preds"])
    add("save-preds", "save_preds", String, "Folder for a tar file of all images", requires=["show_preds"])


def _add_training_options(op: OptionsParser) -> None:
    """Gives the options that cannot be typed their stored values, as a resume would: so no stored mode comes back."""
    training = ConvNet.get_options_parser()
    training.program = op.program
    for name in ("load_file", *KEPT):
        training.delete_option(name)
    for option in training.options.values():
        option.set_default()
    op.merge_from(training)
    op.set_value("test_only", "1")
