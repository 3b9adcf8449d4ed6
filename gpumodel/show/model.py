"""`ShowConvNet`: a checkpoint, and the pictures that the options ask of it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpumodel.checkpoint import Checkpoint
from gpumodel.inference.batches import BatchChecker
from gpumodel.model import ConvNet, stored
from gpumodel.model.layers import Layers
from gpumodel.net import DataSpec, arrange_state, restore_net
from gpumodel.observers.events import Notice
from gpumodel.options import OptionsParser
from gpumodel.options.usage import values_table
from gpumodel.show import output
from gpumodel.show.archive import save_predictions
from gpumodel.show.curves import cost_curves, draw_cost
from gpumodel.show.errors import ShowNetError
from gpumodel.show.filters import draw_filters, filter_sheet
from gpumodel.show.inference import BatchPredictor, probability_layer
from gpumodel.show.options import ShowAttributes, add_training_options, show_options
from gpumodel.show.predictions import draw_predictions
from providers.outputs import OutputPath
from providers.paths import expand_home

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ShowConvNet(ShowAttributes, ConvNet):
    """Each `plot_` method gives its figure, which without --out is one of pyplot's."""

    @classmethod
    def get_options_parser(cls) -> OptionsParser:
        return show_options(super().get_options_parser())

    def __init__(
        self, op: OptionsParser, load_dic: Checkpoint | None, dp_params: Mapping[str, Any] | None = None
    ) -> None:
        if not load_dic:
            raise ShowNetError("There is nothing to show. Name a checkpoint or a run folder with --load-file.")
        self._checkpoint = load_dic
        out = op.builtin("out")
        self._out = expand_home(out.value) if out and out.value else None
        if self._out:
            output.check_suffix(self._out)
        add_training_options(op)
        super().__init__(op, load_dic, dp_params)

    # Construction: costs and filters need neither data nor a device.

    @property
    def _runs_the_net(self) -> bool:
        return bool(self.show_preds or self.settings.write_features)

    def init_data_providers(self) -> None:
        if self._runs_the_net:
            super().init_data_providers()

    def init_model_state(self) -> None:
        """From the checkpoint alone, since the run's parameter file may have changed or gone."""
        self.net, layers = stored.stored_net(self._checkpoint)
        if self.show_preds:
            probability_layer(self.net, self.show_preds)  # a wrong name is refused before the device starts
        if self._runs_the_net:
            provider = self.test_data_provider
            data = DataSpec(lambda matrix: provider.get_data_dims(idx=matrix))
            self.net = restore_net(self.net.describe(), data=data, source=str(self._checkpoint["path"]))
            self.check_matrices = BatchChecker(self.net)
            self.set_driver()
        self.model_state["layers"] = Layers(arrange_state(self.net, layers))
        for key, value in stored.starting_entries().items():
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
        """The file of each picture. All are checked before any is drawn."""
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
        self.notify(Notice(values_table([option for option in options if option.name in own])))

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
        """None with --save-preds, which writes a tar file instead."""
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
        run_name = self._checkpoint["path"].resolve().parent.name
        path = save_predictions(
            predictor, expand_home(self.save_preds), run_name, bool(self.only_errors), bool(self.watching.force_replace)
        )
        self.notify(Notice(f"Wrote {path}"))
