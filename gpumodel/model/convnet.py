"""`ConvNet`: the driver's hooks, filled in for a net of layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel import example
from gpumodel.checkpoint import Checkpoint, Output
from gpumodel.driver import IGPUModel
from gpumodel.driver.feeds import Feed
from gpumodel.engine import TRAIN
from gpumodel.errors import ModelStateException
from gpumodel.inference import Predictor, TrainedNet
from gpumodel.inference.batches import BatchChecker, Checked
from gpumodel.inference.pixel_targets import require_still_images
from gpumodel.inference.trained import engine_position, run_entries
from gpumodel.model import options, report
from gpumodel.model.class_mix import FOLDER_PROVIDERS, ClassMix, shuffle_advice
from gpumodel.model.hardware import Hardware, stored_loss_scale
from gpumodel.model.layers import Layers
from gpumodel.model.libmodel import LibModel
from gpumodel.model.modes import Driver, OutputRules, driver_class
from gpumodel.model.monitor import Monitor
from gpumodel.model.net_checks import require_memory, require_probabilities
from gpumodel.model.origin import NetBuilder, data_spec
from gpumodel.model.preview import Preview
from gpumodel.model.provider_params import averaging_for, provider_params, require_applied
from gpumodel.model.scheme import Scheme
from gpumodel.model.session import CaseOrder, Session, TrainingTurn
from gpumodel.model.snapshots import Snapshots, wants_pictures
from gpumodel.model.tuning import Plateau, Tuning, joint_tuning, with_scaled_rates
from gpumodel.net import Net, State, arrange_state, parameter_changes, restore_net
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.masks import sparsity
from gpumodel.observers import Observer
from gpumodel.observers.console import RULE_WIDTH
from gpumodel.observers.events import Notice
from gpumodel.options import OptionsParser
from gpumodel.plan.steps import Progress
from providers import BATCH_META_FILE, DataProvider
from providers.digests import recorded_digests
from providers.paths import expand_home
from providers.preprocessing import TRAINED_ON, Preprocessing

HOOKS_THAT_SEE_MATRICES = ("get_next_batch", "parse_batch_data", "start_batch")


class ConvNet(IGPUModel):
    """Trains or tests a net that two cfg files describe. docs/custom-models.md lists what a subclass may use."""

    # These are the keys of `model_state`, beside the driver's.
    layers: Layers
    net_description: dict[str, Any]
    engine_position: dict[str, int]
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
    _class_mix: ClassMix | None = None

    @classmethod
    def get_options_parser(cls) -> OptionsParser:
        op = super().get_options_parser()
        options.adapt_base_options(op)
        options.add_net_options(op)
        return op

    @classmethod
    def fill_missing_options(cls, op: OptionsParser) -> None:
        options.fall_back_on_example(op)

    def __init__(
        self,
        op: OptionsParser,
        load_dic: Checkpoint | None,
        dp_params: Mapping[str, Any] | None = None,
        *,
        prepare: Callable[["ConvNet"], None] | None = None,
        **keywords: Any,
    ) -> None:
        """`prepare(model)` may edit `net` and `layers` before they go to the device. `keywords` are `IGPUModel`'s."""
        load_dic = Checkpoint.of(load_dic) if load_dic else None
        self.settings = options.Settings(op)
        self._before_engine = prepare
        self._load_once = cache(self.load_checkpoint)  # --init-from: for the providers first, and then for the net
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
        if settings.visualizer_class or wants_pictures(self):
            observers.append(Snapshots(self))
        return [*observers, Preview(self, self._preview_batch)]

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
        self._load_once.cache_clear()
        self.testing_freq = options.settle_test_frequency(self.op, self.net.dialect)
        self.check_matrices = BatchChecker(self.net)
        self.layers = Layers(layers)
        self.model_state |= run_entries(provider.describe_preprocessing(), self.load_dic) | {
            "layers": self.layers,
            "net_description": self.net.describe(),
            "data_dialect": int(self.dp_params["dialect"]),
        }
        digests = (
            None if self.test_only else recorded_digests(getattr(provider, "batch_meta", {}), self.train_batch_range)
        )
        if digests is not None:  # so that `evaluate` knows these images when the data is gone
            self.model_state["trained_digests"] = np.union1d(self.model_state.get("trained_digests", digests), digests)
        self.set_driver()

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
            self.dp_params[TRAINED_ON] = TrainedNet(self._load_once(settings.init_from)).recorded.mean_for(served)
        return builder.new(
            served, self._sample_batches if isinstance(provider, DataProvider) else None, self._load_once
        )

    def _sample_batches(self) -> Iterator[tuple[str, Sequence[Any]]]:
        """Serves the training batches in one test view, from a new provider, so that the run's keep their places."""
        feed, usual = self.make_feed(self.train_batch_range), self.dp_params
        self.dp_params = {key: value for key, value in usual.items() if key != "test_views"} | {"multiview_test": 0}
        try:  # a script's own hook finds them there
            provider = self.make_sample_provider(feed)
        finally:
            self.dp_params = usual
        for number in self.train_batch_range:
            feed.take_turn()
            if type(self).parse_batch_data is IGPUModel.parse_batch_data:
                batch = provider.get_next_device_batch()
            else:
                batch = self.parse_batch_data(provider.get_next_batch(), train=False)
            yield self._name_batch(number, train=True), batch[2]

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
        if self._trains:
            self._check_training()
        self.hardware = Hardware(
            self.settings,
            self.device_ids,
            self.owns_process,
            self.engine_precision,
            self._gets_8bit_images,
            self.notify,
        )
        self._start_engine()

    def _check_training(self) -> None:
        """Refuses a net or data that would train without complaint, and learn nothing."""
        provider, numbers = self.train_data_provider, self.train_batch_range
        require_still_images(self.net, provider)
        if not self.model_state.get("imported"):
            require_probabilities(self.net)
        if self._case_order.seed is not None:
            folder = self.data_path if isinstance(provider, FOLDER_PROVIDERS) else None
            cure = shuffle_advice(folder, numbers, self.test_batch_range)
            self._class_mix = ClassMix(self.net, self.settings.minibatch_size, cure)
            if len(numbers) > 1 and type(provider) in FOLDER_PROVIDERS and not self._has_batch_hooks:
                self._class_mix.add_ends(numbers, partial(self._preview_batch, train=True))

    def _start_engine(self) -> None:
        self._tuning = joint_tuning(self.observers)
        self.net = replace(self.net, imported=self.model_state.get("imported", False))
        scaled = with_scaled_rates(self.net, self._tuning.rate_factor)
        loss_scale = stored_loss_scale(self.model_state.get("loss_scale"))
        engine = self.hardware.start_engine(scaled, self.layers, self.run_seed, loss_scale)
        engine.position = engine_position(getattr(self, "engine_position", None))
        self.engine_precision = self.hardware.precision
        self.session = Session(self.net, engine, self.layers, self.settings.minibatch_size)
        if self._trains:
            self._case_order.check(self.net)
            engine.plan(TRAIN)  # so that a lack of memory shows before there is a run folder
            require_memory(self.net, engine.device.kind == "cpu", engine)

    def retune(self) -> None:
        """Starts a new engine, as a resume would, if the observers ask for other hyper-parameters."""
        before, tuning = self._tuning, joint_tuning(self.observers)
        if tuning == before:
            return
        revised = restore_net(self.net.describe(), overrides=tuning.overrides)
        for change in parameter_changes(self.net, revised):
            self.notify(Notice(str(change)))
        if tuning.rate_factor != before.rate_factor:
            self.notify(Notice(f"Factor on all rates: {before.rate_factor:g} -> {tuning.rate_factor:g}"))
        self.sync_if_stale()
        self.layers.update(arrange_state(revised, {name: dict(layer) for name, layer in self.layers.items()}))
        self.net, self.net_description = revised, revised.describe()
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
            raise ModelStateException(
                f"Layer {quoted(layer_name)} has type {layers[layer_name].type}, not {check_type}"
            )
        return list(layers).index(layer_name)

    # Batches

    def run(self) -> None:
        if not self._trains:
            self.notify(Notice(f"Running on {self.describe_device()}"))
        if self.settings.check_grads:
            self.start_batch(self.load_batch(train=True))
        else:
            super().run()

    def load_from(self, feed: Feed) -> Any:
        """Loads and checks the next batch. Images stay 8-bit unless a script looks at them."""
        train, provider = feed.trains, feed.provider
        if self._has_batch_hooks:
            batch = super().load_from(feed)
        else:
            with feed.serving():
                batch = self._next_device_batch(provider, train)
        require_applied(self._asked_of_providers, provider, train)
        require_still_images(self.net, provider)  # only its batches show what a subclass does
        if self._replaces("start_batch"):  # it may still edit the matrices, so `libmodel` checks them
            return batch
        epoch, batchnum, matrices = batch
        checked = self.check_matrices(matrices, self._name_batch(batchnum, train))
        if train and self._class_mix:
            self._class_mix.add(batchnum, checked)
        return epoch, batchnum, checked

    def _next_device_batch(self, provider: DataProvider, train: bool) -> Any:
        if not self.hardware.ranks or self._replaces("load_batch"):
            return provider.get_next_device_batch()
        name, order = self._name_batch(provider.curr_batchnum, train), self._case_order if train else None
        return self.hardware.ranks.next_batch(provider, self.session.engine, self.check_matrices, name, order)

    def _preview_batch(self, batchnum: int, train: bool) -> Sequence[Any]:
        """Checks a batch ahead of its turn. A user's code may mend batches or count on their order, so is not asked."""
        provider = self._provider_for(train)
        if self._has_batch_hooks or not type(provider).__module__.startswith("providers."):
            return []
        if matrices := provider.preview_batch(batchnum):
            self.check_matrices.preview(matrices, self._name_batch(batchnum, train))
        return matrices

    def _name_batch(self, batchnum: int, train: bool) -> str:
        return f"{'Training' if train else 'Test'} batch {batchnum}" + f" of {self.data_path}" * bool(self.data_path)

    def start_batch(self, batch_data: Any, train: bool = True) -> None:
        self._batch_name = self._name_batch(batch_data[1], train)
        self.driver.on_start_batch(batch_data, train)

    def check_for_engine(self, matrices: Sequence[Any]) -> Checked:
        """Checks the matrices of the batch that is being started, unless that has been done."""
        return self.check_matrices(matrices, self._batch_name)

    def make_predictor(self) -> Predictor:
        """Makes a predictor on the run's own device, for the views that the test provider serves."""
        return Predictor(self.net, self.session.run, averaging_for(self.settings, self.test_data_provider))

    def get_training_turn(self, cases: int, progress: float | None = None) -> TrainingTurn:
        """The place in the run of the training batch that is being started. A script may state its own progress."""
        start = self.get_progress() if progress is None else progress
        span = Progress(start, start, start + self.get_batch_share())
        opens_run = self.get_num_batches_done() == 1 < len(self.train_batch_range)
        return TrainingTurn(span, self.get_case_order(cases), self.skip_steps, opens_run)

    def get_batch_share(self) -> float:
        """How much of the run's progress one training batch makes."""
        return 1 / (self.num_epochs * len(self.train_batch_range))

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
        """Counts in cases, which mean the same under any --mini."""
        return self.session.interrupted_after

    def sync_with_host(self) -> None:
        """Updates the engine's entries of `model_state`. `layers` fetches its arrays by itself when they are read."""
        self.engine_precision = self.hardware.precision  # the CPU may have taken over
        self.engine_position = asdict(self.session.engine.position)
        if self.session.is_idle and (loss_scale := self.session.engine.loss_scale):
            self.loss_scale = self.model_state["loss_scale"] = asdict(loss_scale)

    def find_non_finite_layer(self) -> str | None:
        return report.first_non_finite_layer(self.session)

    # The records

    def get_images(self) -> dict[str, NDArray[Any]]:
        from gpumodel.model.pictures import filter_images

        return filter_images(self)

    def get_source_files(self) -> list[Path]:
        """The user's files that the run reads. A resume reads no definition file."""
        settings = self.settings
        names = [settings.layer_params] if self.load_dic else [settings.layer_def, settings.layer_params]
        others = settings.scheme_file, settings.visualizer_class.rpartition(":")[0]
        return [settings.cfg_path(name) for name in names if name] + [expand_home(name) for name in others if name]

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

    def get_rates(self) -> dict[str, float]:
        """The weights' rates. Layers with the same schedule go under the first one's name."""
        names = {layer.weight_rates[0]: name for name, layer in reversed(self.net.trainable.items())}
        return {name: rate.at(self.get_progress()) * self._tuning.rate_factor for rate, name in names.items()}

    def get_finish_time(self) -> float | None:
        return self.session.finish_time

    def is_steered(self) -> bool:
        return super().is_steered() or bool(self.settings.plateau_tests)

    def get_hyperparameters(self) -> dict[str, str]:
        sections = [*self.net_description["definition"], *self.net_description["parameters"].items()]
        values = {f"{layer}.{key}": text for layer, texts in sections for key, text in texts.items()}
        pruned = sparsity(self.net, self.layers)
        return values | ({"sparsity": f"{pruned:.4g}"} if pruned else {})

    # The log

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
            for table in report.profile_tables(self.session.engine):
                print(table)
