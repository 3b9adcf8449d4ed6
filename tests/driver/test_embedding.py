"""A model that a program builds and changes, with no command line."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from gpumodel import IGPUModel, Observer
from gpumodel.driver import events
from gpumodel.driver.startup import load_for
from gpumodel.options import OptionException
from tests.helpers.tiny import NoisyProvider, Tiny
from tests.helpers.tiny_runs import NEW_RUN, make, outcome, train, unbroken

VALUES = {"train_batch_range": range(1, 4), "test-range": "4-6", "epochs": np.int64(3), "test-freq": 2, "seed": 7}


def options(**more):
    op = Tiny.get_options_parser()
    op.parse_values(VALUES | {"test_one": True, "save-file": Path("run")} | more)
    return load_for(op)


def test_typed_values_train_as_the_command_line_does():
    Tiny(*options()).run()
    assert outcome("run") == unbroken()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epochs": 0}, "at least 1"),
        ({"epochs": 2.5}, "not a whole number"),
        ({"gpu": [0, "x"]}, r"is not <int,\.\.\.>"),
        ({"epohcs": 1}, "Did you mean --epochs"),
    ],
)
def test_typed_values_are_checked(values, message):
    with pytest.raises(OptionException, match=message):
        options(**values)


def test_given_observers_and_providers_stand_in_for_the_usual_ones(capsys):
    built, validated = [], []

    class Bare(Tiny):
        __init__ = IGPUModel.__init__

    class Watcher(Observer):
        def notify(self, event):
            if isinstance(event, events.TestBatchFinished) and event.batchnum == 7:
                validated.append(self.model.test_data_provider.batch_range)

    def provider(feed, dp_params):
        built.append((feed.batch_range, feed.test))
        return NoisyProvider("", feed.batch_range, *feed.next, dp_params | {"convnet": None}, feed.test)

    op, _ = options(epochs=1, dp_type="unknown", valid_batch_range=[7])
    Bare("Bare", op, None, observers=lambda model: [Watcher(model)], providers=provider).run()
    assert built == [([4, 5, 6], True), ([1, 2, 3], False), ([7], True)]
    assert validated == [[4, 5, 6]] * 2  # validation leaves the test provider in its place
    assert capsys.readouterr().out == ""


def test_a_scripts_own_loader_gets_the_validation_batches_too():
    loaded = []

    class OwnLoader(Tiny):
        def get_next_batch(self, train=True):
            batch = (self.train_data_provider if train else self.test_data_provider).get_next_batch()
            loaded.append(batch[1])
            return batch

    train(f"{NEW_RUN} --epochs 1 --test-freq 3 --test-one 0 --valid-range 7-8", OwnLoader)
    assert loaded == [1, 2, 3, 7, 8, 4, 5, 6]


def test_an_option_and_its_attribute_agree():
    model = make(NEW_RUN)
    model.op.set_value("num_epochs", "9")
    model.stop_patience = 4
    assert (model.num_epochs, model.op.get_value("stop_patience"), model.watching.stop_patience) == (9, 4, 4)


def test_an_assigned_value_lasts_for_one_launch():
    class Halving(Tiny):
        def init_model_lib(self):
            super().init_model_lib()
            self.num_epochs //= 2

    assert train(f"{NEW_RUN} --epochs 4", Halving).epoch == 2
    assert make("-f run", Halving).num_epochs == 2


def test_neither_stored_state_nor_a_namesake_sets_an_option():
    model = make(f"{NEW_RUN} --epochs 1")
    model.set_var("run_name", "stored")
    model.max_time = "a script's own"
    model.run()
    resumed = make("-f run")
    assert (model.max_time, model.watching.max_time) == ("a script's own", None)
    assert (resumed.run_name, resumed.watching.run_name) == ("stored", "")


def test_an_options_attribute_can_be_patched_for_a_while():
    model = make(NEW_RUN)
    with mock.patch.object(model, "num_epochs", 9):
        assert model.num_epochs == 9
    assert model.num_epochs == 3


def test_a_script_tests_another_range_with_a_provider_of_its_own():
    model = make(f"{NEW_RUN} --test-one 0")
    model.test_batch_range = [8]
    model.test_data_provider = model.make_feed([8]).make_provider()
    assert model.get_test_error()[1] == make(f"{NEW_RUN} --test-range 8").get_test_error()[1]


def test_a_script_may_use_everyday_names_for_its_own_members():
    class Own(Tiny):
        def init_model_lib(self):
            super().init_model_lib()
            self.train_feed = self.test_feed = self.load_from = None

    train(NEW_RUN, Own)
    assert outcome("run") == unbroken()


def test_events_import_from_the_driver_too():
    from gpumodel.driver.events import Notice

    assert Notice is events.Notice
