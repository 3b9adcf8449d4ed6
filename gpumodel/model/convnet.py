"""`ConvNet`: the driver's hooks, filled in for a net of layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel import example
from gpumodel.checkpoint import Checkpoint, Output
from gpumodel.driver import IGPUModel
from gpumodel.driver.feeds import BatchPosition, Feed
from gpumodel.engine import TRAIN
from gpumodel.errors import ModelStateException
from gpumodel.inference import Predictor, TrainedNet
from gpumodel.inference.batches import BatchChecker, Checked
from gpumodel.inference.pixel_targets import require_still_images
from gpumodel.inference.trained import engine_position, run_entries
from gpumodel.model import net_checks, options, report
from gpumodel.model.balance import balance
from gpumodel.model.batch_guard import BatchGuard, Preview, name_batch
from gpumodel.model.fine_tuning import donors_cases, load_donor
from gpumodel.model.hardware import Hardware, stored_loss_scale
from gpumodel.model.head_fit import require_head
from gpumodel.model.layers import Layers
from gpumodel.model.libmodel import LibModel
from gpumodel.model.modes import Driver, OutputRules, TrainingDriver, driver_class
from gpumodel.model.monitor import Monitor
from gpumodel.model.narration import NetNarrator
from gpumodel.model.origin import NetBuilder, data_spec
from gpumodel.model.pixel_narration import PixelNarrator
from gpumodel.model.provider_params import averaging_for, provider_params
from gpumodel.model.scheme import Scheme
from gpumodel.model.scoring import Scorer
from gpumodel.model.session import CaseOrder, Session, TrainingTurn
from gpumodel.model.snapshots import Snapshots, filter_images, wants_pictures
from gpumodel.model.tuning import Plateau, Tuning, change_lines, joint_tuning, with_scaled_rates
from gpumodel.net import Net, State, arrange_state, restore_net
from gpumodel.net.errors import quoted, suggestion
from gpumodel.observers import Observer
from gpumodel.observers.console import RULE_WIDTH, Console
from gpumodel.observers.events import Detail, Notice
from gpumodel.options import OptionsParser
from gpumodel.plan.steps import Progress
from providers import BATCH_META_FILE, DataProvider
from providers.digests import recorded_digests
from providers.paths import expand_home
from providers.pixelwise.task import PIXELWISE
from providers.preprocessing import TRAINED_ON, Preprocessing

HOOKS_THAT_SEE_MATRICES = ("get_next_batch", "parse_batch_data", "start_batch")
HOOKS_THAT_ORDER_BATCHES = ("load_batch", "get_training_turn", "get_case_order", "get_progress")


class ConvNet(IGPUModel):
    """Trains or tests a net that two cfg files describe. docs/guides/custom-models.md lists what a subclass may use.

    `prepare(model)` may edit `net` and `layers` before they go to the device. `keywords` are `IGPUModel`'s.
    """

    # These are the keys of `model_state`, beside the driver's.
    layers: Layers
    net_description: dict[str, Any]
    engine_position: dict[str, int]
    kernel_choices: dict[str, Any]
    engine_precision: str
    imported: bool
    data_dialect: int
    class_names: list[str]
    preprocessing: dict[str, Any]

    net: Net
    session: Session
    driver: Driver
    _batch_name = "The batch"  # the one being started, for messages
    _tuning = Tuning()  # that the engine was built with
    _labels_fit = True  # they need not for --write-features

    @classmethod
    def get_options_parser(cls) -> OptionsParser:
        op = super().get_options_parser()
        options.adapt_base_options(op)
        options.add_net_options(op)
        return op

    @classmethod
    def fill_missing_options(cls, op: OptionsParser) -> None:
        options.fall_back_on_example(op)
        options.default_ranges(op)

    def __init__(
        self,
        op: OptionsParser,
        load_dic: Checkpoint | None,
        dp_params: Mapping[str, Any] | None = None,
        *,
        prepare: Callable[["ConvNet"], None] | None = None,
        **keywords: Any,
    ) -> None:
        load_dic = Checkpoint.of(load_dic) if load_dic else None
        self.settings = options.Settings(op)
        self._before_engine = prepare
        self._load_once = cache(load_donor)  # --init-from: for the providers first, and then for the net
        asked = provider_params(self.settings, load_dic, self._load_once)
        self._asked_of_providers = set(asked)
        dp_params = {**asked, "convnet": self, **(dp_params or {})}
        super().__init__("ConvNet", op, load_dic, dp_params=dp_params, **keywords)

    # Construction

    def fill_excused_options(self) -> None:
        options.settle_options(self.op, imported=bool(self.load_dic and self.load_dic.imported_version))

    def make_observers(self) -> list[Observer]:
        settings, observers = self.settings, super().make_observers()
        if settings.scheme_file:
            observers.append(Scheme(self))
        observers.append(Plateau(self))  # always, since a rate that it has lowered stays low
        if settings.monitored_layers and not self.test_only:
            observers.append(Monitor(self))
        if settings.visualizer_class or wants_pictures(settings, self.test_only):
            observers.append(Snapshots(self))
        return [*observers, Scorer(self), Preview(self, self._preview_batch)]

    def init_data_providers(self) -> None:
        super().init_data_providers()
        self._require_own_data()

    def _require_own_data(self) -> None:
        if self.load_dic:
            provider, reads_labels = self._provider_for(not self.test_only), not self.settings.write_features
            self._labels_fit = TrainedNet(self.load_dic).check_data(provider, self.data_path, reads_labels)

    def init_model_state(self) -> None:
        self._require_own_data()  # a script may have made the providers itself
        provider = self._provider_for(not self.test_only)
        self.net, layers = self._net_and_weights(provider)
        if not self.test_only:
            self._record_training_cases(provider)
        self._load_once.cache_clear()
        self.testing_freq = options.settle_test_frequency(self.op, self.net.dialect, len(self.train_batch_range))
        self.check_matrices = BatchChecker(self.net)
        self.layers = Layers(layers)
        self.model_state |= run_entries(provider.describe_preprocessing(), self.load_dic) | {
            "layers": self.layers,
            "net_description": self.net.describe(),
            "data_dialect": int(self.dp_params["dialect"]),
        }
        self.set_driver()

    def _record_training_cases(self, provider: DataProvider) -> None:
        """Stores the digests of all cases that these weights train on or have trained on, so that tests know them."""
        meta = getattr(provider, "batch_meta", {})
        if (digests := recorded_digests(meta, self.train_batch_range)) is None:
            return
        earlier = self.model_state.get("trained_digests")
        if self.settings.init_from and not self.load_dic:
            held_out = [*self.test_batch_range, *(self.watching.valid_batch_range or ())]
            donor = self._load_once(self.settings.init_from)
            earlier = donors_cases(donor, expand_home(self.data_path or ""), meta, held_out)
        self.model_state["trained_digests"] = np.union1d(digests if earlier is None else earlier, digests)

    def _net_and_weights(self, provider: DataProvider) -> tuple[Net, State]:
        settings, data = self.settings, data_spec(provider)
        if self._has_batch_hooks:  # a script may turn the labels into anything
            data = replace(data, task=None)
        builder = NetBuilder(settings, data, self.run_seed, self.notify, joint_tuning(self.observers).overrides)
        if self.load_dic:
            epochs_done = 0.0 if self.test_only else self.get_num_batches_done() / len(self.train_batch_range)
            return builder.resumed(self.load_dic, epochs_done, self.num_epochs)
        if (settings.layer_def, self.data_path) == (example.DEFAULTS["layer_def"], example.DEFAULTS["data_path"]):
            advice = "For your own, give --data-path, --layer-def and --layer-params."
            self.notify(Notice(f"Using the built-in example: {example.DESCRIPTION}.\n{advice}"))
        served = Preprocessing.from_description(provider.describe_preprocessing() if settings.init_from else {})
        if settings.init_from and not (settings.normalization or settings.was_chosen("scalar_mean")):
            self.dp_params[TRAINED_ON] = self._load_once(settings.init_from).recorded.mean_for(served)
        return builder.new(served, self._sample_batches, self._load_once)

    def _sample_batches(self) -> Iterator[tuple[str, Sequence[Any]]]:
        """Serves the training batches in one test view, from a new provider, so that the run's keep their places."""
        feed, usual = self.make_feed(self.train_batch_range), self.dp_params
        self.dp_params = {key: value for key, value in usual.items() if key != "test_views"} | {"multiview_test": 0}
        try:  # a script's own hook finds them there
            feed.provider = self.make_sample_provider(feed)
        finally:
            self.dp_params = usual
        for number in self.train_batch_range:
            with feed.serving() as provider:
                if type(self).parse_batch_data is IGPUModel.parse_batch_data:
                    batch = provider.get_next_device_batch()
                else:
                    batch = self.parse_batch_data(provider.get_next_batch(), train=False)
            yield name_batch(number, True, self.data_path), batch[2]

    def make_sample_provider(self, feed: Feed) -> DataProvider:
        """Makes a provider of the training batches in their test form, for weights that are made from the data."""
        return feed.make_provider()

    def set_driver(self) -> None:
        self.driver = driver_class(self.settings)(self)

    def import_model(self) -> None:
        self.libmodel = LibModel(self)

    def init_model_lib(self) -> None:
        if self._before_engine:
            self._before_engine(self)
        require_still_images(self.net, self.test_data_provider)
        self._guard = BatchGuard(self.net, self.data_path, self._asked_of_providers)
        if self._trains:
            self._check_training()
            stored = self.load_dic.stored_values if self.load_dic else {}
            self._balance_classes(afresh=stored.get("train_batch_range") != self.train_batch_range)
        choice = self.device_ids, self.owns_process, self.engine_precision, self._gets_8bit_images
        self.hardware = Hardware(self.settings, *choice, self.notify)
        self._start_engine()

    def _check_training(self) -> None:
        """Refuses a net or data that would train without complaint, and learn nothing."""
        provider, minibatch = self.train_data_provider, self.settings.minibatch_size
        require_still_images(self.net, provider)
        net_checks.require_statistics(self.net, minibatch)
        if self.settings.fit_head and not self.load_dic:
            require_head(self.net)
        if not self.model_state.get("imported"):
            net_checks.require_probabilities(self.net)
        if "target_mean" in getattr(provider, "batch_meta", {}):
            net_checks.require_reachable_targets(self.net)
        if self._case_order.seed is not None:
            ranges = self.train_batch_range, self.test_batch_range
            self._guard.refuse_sorted(provider, minibatch, *ranges, at_once=not self._has_batch_hooks)

    def _balance_classes(self, afresh: bool = False) -> None:
        for line in balance(self.net, self._training_targets, self.class_names, afresh):
            self.net_description = self.net.describe()
            self.notify(Notice(line))

    def _training_targets(self) -> Iterator[tuple[str, Sequence[Any]]]:
        """Serves the training batches, without their images if the provider can spare itself those."""
        for place, number in enumerate(self.train_batch_range):
            matrices = [] if self._has_batch_hooks else self._guard.preview(self.train_data_provider, number, True)
            if not matrices:
                yield from islice(self._sample_batches(), place, None)
                return
            yield name_batch(number, True, self.data_path), matrices

    def _start_engine(self) -> None:
        self._tuning = joint_tuning(self.observers)
        self.net = replace(self.net, imported=self.model_state.get("imported", False))
        is_brief = any(isinstance(observer, Console) and observer.is_brief for observer in self.observers)
        scored = self._scorer.layers(for_log=is_brief) if self._scorer else ()
        scaled = with_scaled_rates(self.net, self._tuning.rate_factor)
        loss_scale = stored_loss_scale(self.model_state.get("loss_scale"))
        choices = self.model_state.get("kernel_choices", {})
        if not isinstance(choices, dict):
            raise ModelStateException("The checkpoint has no valid 'kernel_choices'. Use another.")
        engine = self.hardware.start_engine(scaled, self.layers, self.run_seed, loss_scale, choices)
        engine.position = engine_position(getattr(self, "engine_position", None))
        self.engine_precision = self.hardware.precision
        self.session = Session(self.net, engine, self.layers, self.settings.minibatch_size, scored)
        if self._trains:
            self._case_order.check(self.net)
            engine.plan(TRAIN)  # so that a lack of memory shows before there is a run folder
            net_checks.require_memory(self.net, engine.device.kind == "cpu", engine)

    def fit_before_training(self) -> bool:
        if not self.settings.fit_head:
            return False
        head, layers = require_head(self.net), {name: dict(layer) for name, layer in self.layers.items()}
        self.notify(Notice(f"Fitting the last layer, {quoted(head.layer.name)}, on features that are computed once"))
        head.fit((self.check_matrices(batch, name) for name, batch in self._sample_batches()), self.session.run, layers)
        self.layers.update(arrange_state(self.net, layers))
        self._restart_engine()
        return True

    def retune(self) -> None:
        """Starts a new engine, as a resume would, if the observers ask for other hyper-parameters."""
        before, tuning = self._tuning, joint_tuning(self.observers)
        if tuning == before:
            return
        revised = restore_net(self.net.describe(), overrides=tuning.overrides)
        if changes := list(change_lines(self.net, revised, before, tuning)):
            self.notify(Detail.of_changes(changes))
        self.sync_if_stale()
        self.layers.update(arrange_state(revised, {name: dict(layer) for name, layer in self.layers.items()}))
        self.net, self.net_description = revised, revised.describe()
        self._balance_classes()
        self._restart_engine()

    def _restart_engine(self) -> None:
        del self.session.engine  # so that its memory is free before the next asks for as much
        self._start_engine()

    @property
    def _trains(self) -> bool:
        return not (self.test_only or self.settings.check_grads)

    def _provider_for(self, train: bool) -> DataProvider:
        return self.train_data_provider if train else self.test_data_provider

    def _gets_8bit_images(self) -> bool:
        return not self._has_batch_hooks and self._provider_for(not self.test_only).has_8bit_images

    @property
    def _has_batch_hooks(self) -> bool:
        """Whether a script sees the matrices, and so may edit them."""
        return self._replaces(*HOOKS_THAT_SEE_MATRICES)

    def _replaces(self, *hooks: str) -> bool:
        """Whether a script has its own version of any of them, or its own driver."""
        replaced = (getattr(getattr(self, hook), "__func__", None) is not getattr(ConvNet, hook) for hook in hooks)
        driver = type(self.driver) if hasattr(self, "driver") else Driver  # there is none while the net is built
        return any(replaced) or not driver.__module__.startswith(f"{__package__}.")

    @property
    def layers_dic(self) -> Layers:
        return self.layers

    @property
    def logreg_idx(self) -> int:
        return self.get_layer_idx(self.settings.logreg_name, check_type="cost.logreg")

    def get_layer_idx(self, layer_name: str, check_type: str | None = None) -> int:
        layers = self.net.layers
        if layer_name not in layers:
            raise ModelStateException(f"The net has no layer {quoted(layer_name)}; {suggestion(layer_name, layers)}")
        if check_type and layers[layer_name].type != check_type:
            problem = f"has type {layers[layer_name].type}, not {check_type}"
            raise ModelStateException(f"Layer {quoted(layer_name)} {problem}")
        return list(layers).index(layer_name)

    # Batches

    def run(self) -> None:
        if not self._trains:
            self.notify(Notice(f"Running on {self.describe_device()}"))
        if self.settings.check_grads:
            self.start_batch(self.load_batch(train=True))
        else:
            super().run()

    def load_feed_batch(self, feed: Feed) -> Any:
        """Loads and checks the next batch. Images stay 8-bit unless a script looks at them."""
        train, provider = feed.trains, feed.provider
        if self._has_batch_hooks:
            batch = super().load_feed_batch(feed)
        else:
            with feed.serving():
                batch = self._next_device_batch(provider, train)
        self._guard.check_provider(provider, train)
        if self._replaces("start_batch"):  # it may still edit the matrices, so `libmodel` checks them
            return batch
        epoch, batchnum, matrices = batch
        return epoch, batchnum, self._guard.check(batchnum, matrices, train)

    def _next_device_batch(self, provider: DataProvider, train: bool) -> Any:
        if not self.hardware.ranks or self._replaces("load_batch"):
            return provider.get_next_device_batch()
        name, order = name_batch(provider.curr_batchnum, train, self.data_path), self._case_order if train else None
        return self.hardware.ranks.next_batch(provider, self.session.engine, self.check_matrices, name, order)

    def _preview_batch(self, batchnum: int, train: bool) -> None:
        if not self._has_batch_hooks:  # they may mend it
            self._guard.preview(self._provider_for(train), batchnum, train)

    def start_batch(self, batch_data: Any, train: bool = True) -> None:
        self._batch_name = name_batch(batch_data[1], train, self.data_path)
        self.driver.on_start_batch(batch_data, train)

    def foresee_batch(self, batch_data: Any, position: BatchPosition | None) -> None:
        """A script's hooks are called only at their usual time, so nothing that depends on them is foreseen."""
        if not self.session.engine.runs_ahead or self._replaces(*HOOKS_THAT_SEE_MATRICES, *HOOKS_THAT_ORDER_BATCHES):
            return
        batch = batch_data[2]
        if position:
            done, order = self.train_batch_feed.count_through(position), self._case_order(*position, batch.cases)
            self.session.queue_training(batch, TrainingTurn(self._span(self.progress_before(done)), order, 0, False))
        elif type(self.driver) is TrainingDriver:
            self.session.queue_test(batch)

    def check_for_engine(self, matrices: Sequence[Any]) -> Checked:
        """Checks the matrices of the batch that is being started, unless that has been done."""
        return self.check_matrices(matrices, self._batch_name)

    def make_predictor(self) -> Predictor:
        """Makes a predictor on the run's own device, for the views that the test provider serves."""
        return Predictor(self.net, self.session.run, averaging_for(self.settings, self.test_data_provider))

    def get_training_turn(self, cases: int, progress: float | None = None) -> TrainingTurn:
        """The place in the run of the training batch that is being started. A script may state its own progress."""
        span = self._span(self.get_progress() if progress is None else progress)
        opens_run = self.get_num_batches_done() == 1 < len(self.train_batch_range)
        return TrainingTurn(span, self.get_case_order(cases), self.skip_steps, opens_run)

    def _span(self, start: float) -> Progress:
        return Progress(start, start, start + 1 / (self.num_epochs * len(self.train_batch_range)))

    def get_case_order(self, cases: int) -> NDArray[np.integer]:
        """The order in which the training batch under way is taken."""
        return self._case_order(self.epoch, self.batchnum, cases)

    @property
    def _case_order(self) -> CaseOrder:
        shuffles = self.settings.shuffle and not getattr(self.train_data_provider, "keeps_order", False)
        return CaseOrder(self.run_seed if shuffles else None)

    def finish_batch(self) -> Output:
        output = self.session.finish()
        self.driver.on_finish_batch()
        return output if self._labels_fit else ({}, output[1])

    def interrupt_batch(self) -> None:
        self.session.engine.interrupt()

    def get_interrupted_step(self) -> int | None:
        """Counts the steps done in cases, which mean the same under any --mini."""
        return self.session.interrupted_after

    def sync_with_host(self) -> None:
        self.record_engine_state()

    def record_engine_state(self) -> None:
        """Updates the engine's entries of `model_state`. `layers` fetches its arrays by itself when they are read."""
        self.engine_precision = self.hardware.precision  # the CPU may have taken over
        engine = self.session.engine
        self.engine_position = asdict(engine.position)
        if engine.device.kind == "cuda" and engine.kernel_choices:  # the engine goes on adding to this very dict
            self.kernel_choices = self.model_state["kernel_choices"] = engine.kernel_choices
        if self.session.is_idle and (loss_scale := engine.loss_scale):
            self.loss_scale = self.model_state["loss_scale"] = asdict(loss_scale)

    def find_non_finite_layer(self) -> str | None:
        return report.first_non_finite_layer(self.session)

    # The records

    def get_images(self) -> dict[str, NDArray[Any]]:
        return filter_images(self.net, self.layers)

    def get_source_files(self) -> list[Path]:
        return self.settings.source_files(resumes=bool(self.load_dic))

    def get_output_rules(self) -> OutputRules:
        data, loaded = expand_home(self.data_path or ""), self.load_dic and self.load_dic.path
        batches = [*data.glob("data_batch_*"), data / BATCH_META_FILE] if self.data_path else []
        source = f"{loaded.resolve()} at {self.epoch}.{self.batchnum}" if loaded else f"seed {self.run_seed}"
        return OutputRules(bool(self.watching.force_replace), [*self.get_source_files(), *batches], source)

    def get_costs_per_case(self, output: Output) -> dict[str, list[float]]:
        costs = super().get_costs_per_case(output)
        return costs | {
            name: cost.per_case(output[0][name], output[1]) for name, cost in self.net.costs.items() if name in costs
        }

    @property
    def _scorer(self) -> Scorer | None:
        return next((observer for observer in self.observers if isinstance(observer, Scorer)), None)

    def get_test_scores(self, validation: bool) -> dict[str, float]:
        return self._scorer.scores(validation) if self._scorer else {}

    def get_rates(self) -> dict[str, float]:
        """The weights' rates. Layers with the same schedule go under the first one's name."""
        return self.get_rates_at(self.get_progress())

    def get_rates_at(self, progress: float) -> dict[str, float]:
        names = {layer.weight_rates[0]: name for name, layer in reversed(self.net.trainable.items())}
        return {name: rate.at(progress) * self._tuning.rate_factor for rate, name in names.items()}

    def get_queue_time(self) -> float | None:
        return self.session.engine.queue_time

    def get_finish_time(self) -> float | None:
        return self.session.finish_time

    def is_steered(self) -> bool:
        return super().is_steered() or bool(self.settings.plateau_tests)

    def get_hyperparameters(self) -> dict[str, str]:
        return report.hyperparameters(self.net, self.layers)

    # The log

    @cached_property
    def narrator(self) -> NetNarrator:
        kind = PixelNarrator if PIXELWISE in self.model_state.get("preprocessing", {}) else NetNarrator
        return kind(self, self._scorer, edits_batches=self._has_batch_hooks)

    def describe_device(self) -> str:
        return self.hardware.description

    def get_repeated_options(self) -> list[str]:
        return [*super().get_repeated_options(), "device", "ranks", "threads", "multiview_test", "visualizer_class"]

    def print_costs(self, cost_outputs: Output) -> None:
        sums, cases = cost_outputs
        for name, cost in self.net.costs.items():
            if name in sums:
                print(f"{name}:  {cost.text(sums[name], cases, self.class_names)}", end=" ")

    def print_test_results(self) -> None:
        super().print_test_results()
        print("-" * RULE_WIDTH, *report.weight_lines(self.net, self.layers), "-" * RULE_WIDTH, sep="\n")

    def cleanup(self) -> None:
        super().cleanup()
        if self.settings.profile and self.session.is_idle:
            for table in report.profile_tables(self.session):
                print(table)
