"""`ConvNet`: the driver's hooks, filled in for a net of layers."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Checkpoint, Output
from gpumodel.driver import Observer
from gpumodel.driver.events import Notice
from gpumodel.driver.feeds import Feed
from gpumodel.engine import TRAIN, Device
from gpumodel.errors import ModelStateException
from gpumodel.inference.batches import BatchChecker
from gpumodel.inference.hardware import ChosenPrecision, choose_precision
from gpumodel.model import augmentation, hardware, options, origin, own_data, stored
from gpumodel.model.class_mix import ClassMix, class_mix_for
from gpumodel.model.diagnosis import first_non_finite_layer
from gpumodel.model.layers import Layers
from gpumodel.model.libmodel import LibModel
from gpumodel.model.memory import require_memory
from gpumodel.model.modes import Driver, driver_for
from gpumodel.model.monitor import Monitor
from gpumodel.model.objective import require_probabilities
from gpumodel.model.pixel_targets import require_still_images
from gpumodel.model.plateau import Plateau
from gpumodel.model.preview import Preview
from gpumodel.model.reporting import Reporting
from gpumodel.model.scheme import Scheme
from gpumodel.model.session import CaseOrder, Session
from gpumodel.model.snapshots import Snapshots, wants_pictures
from gpumodel.model.tuning import Tuning, joint_tuning, with_scaled_rates
from gpumodel.net import Override, arrange_state, overrides_from, parameter_changes, restore_net
from gpumodel.net.errors import quoted, suggestion
from gpumodel.options import OptionsParser
from providers import DataProvider
from providers.digests import recorded_digests
from providers.trained_on import RENUMBER, TRAINED_ON

PROVIDER_SETTINGS = ("multiview_test", "crop_border", "inner_size", "scalar_mean", "color_noise", "minibatch_size")
HOOKS_THAT_SEE_MATRICES = ("get_next_batch", "parse_batch_data", "start_batch")


class ConvNet(Reporting):
    # These are the keys of `model_state`, beside the driver's.
    layers: Layers
    net_description: dict[str, Any]
    engine_position: dict[str, int]
    engine_precision: str
    imported: bool
    data_dialect: int
    class_names: list[str]
    preprocessing: dict[str, Any]

    driver: Driver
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
        **keywords: Any,
    ) -> None:
        self.settings = settings = options.Settings(op)
        self.batch_name = "The batch"  # the one being started, for messages
        standard = {name: getattr(settings, name) for name in PROVIDER_SETTINGS}
        standard |= {"convnet": self, "dialect": origin.data_dialect(settings, load_dic), "threads": settings.threads}
        if load_dic:  # features go with the data's own labels
            standard |= {TRAINED_ON: own_data.record_of(load_dic), RENUMBER: not settings.write_features}
        self.load_once = cache(self.load_checkpoint)  # --init-from: for the providers first, and then for the net
        self._image_settings = augmentation.provider_settings(settings, load_dic, self.load_once)
        standard |= self._image_settings
        super().__init__("ConvNet", op, load_dic, dp_params=standard | dict(dp_params or {}), **keywords)

    # Construction

    def fill_excused_options(self) -> None:
        options.settle_options(self.op, imported=bool(stored.imported_version(self.load_dic)))

    def make_observers(self) -> list[Observer]:
        settings, observers = self.settings, super().make_observers()
        if settings.scheme_file:
            observers.append(Scheme(self))
        observers.append(Plateau(self))  # always, since a rate that it has lowered stays low
        if settings.monitored_layers and not self.test_only:
            observers.append(Monitor(self))
        if settings.visualizer_class or wants_pictures(self):
            observers.append(Snapshots(self))
        return [*observers, Preview(self)]

    def init_data_providers(self) -> None:
        super().init_data_providers()
        self._require_own_data()

    def _require_own_data(self) -> None:
        if self.load_dic:
            served, features = self._provider_in_use.describe_preprocessing(), self.settings.write_features
            own_data.require_own_data(self.load_dic, served, self.data_path, reads_labels=not features)
            self._labels_fit = not own_data.label_difference(own_data.record_of(self.load_dic), served)

    def init_model_state(self) -> None:
        self._require_own_data()  # a script may have made the providers itself
        provider = self._provider_in_use
        self.net, layers = origin.build_net(self, provider)
        self.load_once.cache_clear()
        self.testing_freq = options.settle_test_frequency(self.op, self.net.dialect)
        self.check_matrices = BatchChecker(self.net)
        self.layers = Layers(layers)
        preprocessing = provider.describe_preprocessing() | (own_data.record_of(self.load_dic) if self.load_dic else {})
        imported = stored.is_imported(self.load_dic)
        if not self.load_dic:
            self.model_state |= stored.starting_entries() | {"engine_precision": ""}  # the device decides
        elif stored.imported_version(self.load_dic):
            self.model_state |= stored.starting_entries()
        self.model_state |= {
            "layers": self.layers,
            "net_description": self.net.describe(),
            "imported": imported,
            "data_dialect": int(self.dp_params["dialect"]),
            "class_names": preprocessing.pop("class_names", []),
            "preprocessing": preprocessing,
        }
        digests = (
            None if self.test_only else recorded_digests(getattr(provider, "batch_meta", {}), self.train_batch_range)
        )
        if digests is not None:  # so that `evaluate` knows these images when the data is gone
            self.model_state["trained_digests"] = np.union1d(self.model_state.get("trained_digests", digests), digests)
        self.set_driver()

    def make_sample_provider(self, feed: Feed) -> DataProvider:
        """Of the training batches in their test form, for weights that are made from the data."""
        return feed.make_provider()

    def get_overrides(self) -> list[Override]:
        return [*overrides_from(self.settings.cfg_overrides), *joint_tuning(self.observers).overrides]

    def set_driver(self) -> None:
        self.driver = driver_for(self)

    def import_model(self) -> None:
        self.libmodel = LibModel(self)

    def init_model_lib(self) -> None:
        settings = self.settings
        require_still_images(self.net, self.test_data_provider)
        if not (self.test_only or settings.check_grads):
            self._prepare_training()
        self.hardware = hardware.for_model(self)
        device, note = self.hardware.open_device()
        if note:
            self.notify(Notice(note))
        self._trained_in = self.engine_precision
        self.settle_precision(device)
        self._start_engine(device)

    def settle_precision(self, device: Device) -> None:
        if self.settings.check_grads:
            chosen = ChosenPrecision("fp32", "which a gradient check needs")
        else:
            asked = self.settings.precision
            chosen = choose_precision(asked, device.precisions, self._trained_in, self._gets_8bit_images)
        self.engine_precision = chosen.name
        self._device_text = f"{self.hardware.describe(device)} in {chosen.name}, {chosen.reason}"

    def _prepare_training(self) -> None:
        provider = self.train_data_provider
        require_still_images(self.net, provider)
        if not self.model_state.get("imported"):
            require_probabilities(self.net)
        if self.case_order_at.seed is not None:
            self._class_mix = class_mix_for(self)

    def _start_engine(self, device: Device) -> None:
        settings = self.settings
        self._tuning = joint_tuning(self.observers)
        on_cpu = device.kind == "cpu"
        require_memory(self.net, on_cpu)
        self.net = replace(self.net, imported=self.model_state.get("imported", False))
        engine = self.hardware.start_engine(device, with_scaled_rates(self.net, self._tuning.rate_factor))
        engine.position = stored.engine_position(getattr(self, "engine_position", None))
        self.session = Session(self.net, engine, self.layers, settings.minibatch_size)
        if not (self.test_only or settings.check_grads):
            self.case_order_at.check(self.net)
            engine.plan(TRAIN)  # so that a lack of memory shows before there is a run folder
            require_memory(self.net, on_cpu, engine)

    def retune(self) -> None:
        """Between batches: if the observers ask for other hyper-parameters, starts a new engine, as a resume would."""
        before, tuning = self._tuning, joint_tuning(self.observers)
        if tuning == before:
            return
        revised = restore_net(self.net.describe(), overrides=tuning.overrides)
        for change in parameter_changes(self.net, revised):
            self.notify(Notice(str(change)))
        if tuning.rate_factor != before.rate_factor:
            self.notify(Notice(f"Factor on all rates: {before.rate_factor:g} -> {tuning.rate_factor:g}"))
        self._run.sync()
        self.layers.update(arrange_state(revised, {name: dict(layer) for name, layer in self.layers.items()}))
        self.net, self.net_description = revised, revised.describe()
        del self.session.engine  # so that its memory is free before the next asks for as much
        self._start_engine(self.hardware.open_device()[0])

    @property
    def _provider_in_use(self) -> DataProvider:
        return self.test_data_provider if self.test_only else self.train_data_provider

    def _gets_8bit_images(self) -> bool:
        return not self.has_batch_hooks and self._provider_in_use.has_8bit_images

    @property
    def has_batch_hooks(self) -> bool:
        """Whether a script sees the matrices, and so may edit them."""
        return self._replaces(*HOOKS_THAT_SEE_MATRICES)

    @property
    def has_own_loader(self) -> bool:
        return self._replaces("load_batch")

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
        if self.test_only or self.settings.check_grads:
            self.notify(Notice(f"Running on {self.describe_device()}"))
        if self.settings.check_grads:
            self.start_batch(self.load_batch(train=True))
        else:
            super().run()

    def load_batch(self, train: bool) -> Any:
        """Images stay 8-bit unless a script looks at them. They are checked here unless it may still edit them."""
        if self.has_batch_hooks:
            batch = self.get_next_batch(train=train)
        else:
            with self._run.serving(train) as provider:
                batch = self.hardware.next_batch(provider, train)
        provider = self.train_data_provider if train else self.test_data_provider
        augmentation.require_applied(self._image_settings, provider, train)
        require_still_images(self.net, provider)  # only its batches show what a subclass does
        if self._replaces("start_batch"):
            return batch
        epoch, batchnum, matrices = batch
        checked = self.check_matrices(matrices, self.name_batch(batchnum, train))
        if train and self._class_mix:
            self._class_mix.add(batchnum, checked)
        return epoch, batchnum, checked

    def name_batch(self, batchnum: int, train: bool) -> str:
        return f"{'Training' if train else 'Test'} batch {batchnum}" + f" of {self.data_path}" * bool(self.data_path)

    def start_batch(self, batch_data: Any, train: bool = True) -> None:
        self.batch_name = self.name_batch(batch_data[1], train)
        self.driver.on_start_batch(batch_data, train)

    def get_case_order(self, cases: int) -> NDArray[np.integer]:
        """The order in which the training batch under way is taken."""
        return self.case_order_at(self.epoch, self.batchnum, cases)

    @property
    def case_order_at(self) -> CaseOrder:
        shuffles = self.settings.shuffle and not getattr(self.train_data_provider, "keeps_order", False)
        return CaseOrder(self.run_seed if shuffles else None)

    def finish_batch(self) -> Output:
        output = self.libmodel.finishBatch()
        self.driver.on_finish_batch()
        return output if self._labels_fit else ({}, output[1])

    def interrupt_batch(self) -> None:
        self.session.engine.interrupt()

    def get_interrupted_step(self) -> int | None:
        """In cases, which mean the same under any --mini."""
        return self.session.interrupted_after

    def sync_with_host(self) -> None:
        """`layers` needs nothing: it fetches its arrays when they are read."""
        self.engine_position = asdict(self.session.engine.position)
        if self.session.is_idle and (loss_scale := self.session.engine.loss_scale):
            self.loss_scale = self.model_state["loss_scale"] = asdict(loss_scale)

    def find_non_finite_layer(self) -> str | None:
        return first_non_finite_layer(self.session, self.layers)

    # The records

    def get_images(self) -> dict[str, NDArray[Any]]:
        from gpumodel.model.pictures import filter_images

        return filter_images(self)

    def get_source_files(self) -> list[Path]:
        return origin.files_read(self)
