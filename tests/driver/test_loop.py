import re
import threading
from pathlib import Path

import numpy as np
import pytest

from gpumodel import IGPUModel, Observer
from gpumodel.checkpoint import CheckpointError
from gpumodel.driver import NonFiniteError
from providers import DataProviderException
from tests.helpers.tiny import Tiny
from tests.helpers.tiny_runs import NEW_RUN, RANGES, files, make, outcome, train, unbroken


def test_trains_exactly_the_epochs_then_tests_and_saves():
    model = train(NEW_RUN)
    assert model.train_data_provider.served == [(epoch, batch) for epoch in (1, 2, 3) for batch in (1, 2, 3)]
    assert model.test_data_provider.served == [(1, 4), (1, 5), (1, 6), (2, 4), (2, 5), (2, 6), (3, 4)]
    assert files() == ["3.2", "3.3"]
    weights, train_outputs, test_outputs = outcome("run")
    assert weights == model.device_weights.tolist()
    assert (len(train_outputs), len(test_outputs)) == (9, 5)


def test_whole_range_in_each_test():
    model = train(f"{RANGES} --epochs 1 --test-freq 2")
    assert [cases for _, cases in model.test_outputs] == [60, 60]


@pytest.mark.parametrize(("frequency", "cases"), [(1, [20, 20, 20, 60]), (2, [20, 60]), (9, [60])])
def test_the_closing_test_takes_the_whole_range_even_where_the_others_take_turns(frequency, cases):
    model = train(f"{NEW_RUN} --epochs 1 --test-freq {frequency}")
    assert [count for _, count in model.test_outputs] == cases


def test_order_of_hooks_and_events():
    calls = []

    class Recorder(Observer):
        def notify(self, event):
            if type(event).__name__ not in ("Measured", "Judged", "TestSummed", "Concluded"):  # which observers send
                calls.append(type(event).__name__)

    def recorded(name):
        def hook(self, *arguments, **keywords):
            calls.append(name)
            return getattr(Tiny, name)(self, *arguments, **keywords)

        return hook

    setup = "get_gpus fill_excused_options init_data_providers init_model_state import_model init_model_lib"
    expected = f"""{setup} print_model_state TrainingStarted get_next_batch parse_batch_data
        WorkBegan print_iteration BatchStarted start_batch get_next_batch parse_batch_data finish_batch
        print_train_results BatchFinished print_elapsed_time print_train_time RoundFinished
        print_iteration BatchStarted start_batch finish_batch print_train_results BatchFinished
        TestStarted sync_with_host get_test_error get_next_batch parse_batch_data start_batch finish_batch
        TestBatchFinished print_test_results print_test_status TestFinished conditional_save save_state
        print_elapsed_time print_train_time RoundFinished CheckpointSaved TrainingEnded cleanup""".split()
    hooks = {name: recorded(name) for name in expected if name.islower()}
    hooks["make_observers"] = lambda self: [*Tiny.make_observers(self), Recorder(self)]
    train(f"{NEW_RUN} --train-range 1-2 --test-range 4 --epochs 1", type("Recorded", (Tiny,), hooks))
    assert calls == expected


def test_log(capsys):
    train(f"{NEW_RUN} --epochs 1 --test-freq 3 --test-one 0")
    log = re.sub(r"\d+\.\d{3} sec", "T", re.sub(r"\d+\.\d{6}", "C", capsys.readouterr().out))
    assert log.startswith(f"{'=' * 25}\nTraining Tiny\n")
    assert log.partition(f"Saving checkpoints to run\n{'=' * 25}\n")[2].splitlines()[:-2] == [
        "1.1 (0.00%)... error:  C (T)",
        "1.2 (33.33%)... error:  C (T)",
        "1.3 (66.67%)... error:  C",
        "======================Test output======================",
        "error:  C",
        "----------------------Averages-------------------------",
        "error:  C",
        "======================================================= (T)",
        "Saved checkpoint to run",
    ]


def test_overlap_warns(capsys):
    train(f"{NEW_RUN} --epochs 1 --test-range 2-4")
    assert "overlap in batches 2-3" in capsys.readouterr().err


def test_test_only_covers_the_range_and_touches_nothing_else(capsys):
    train(NEW_RUN)
    capsys.readouterr()
    Path("run/.unfinished").touch()
    model = train("--load-file run --test-only --save-path elsewhere")
    assert model.test_data_provider.served == [(1, 4), (1, 5), (1, 6)]
    assert "train_data_provider" not in vars(model)
    assert (files("."), files()) == (["run"], [".unfinished", "3.2", "3.3"])
    log = capsys.readouterr().out
    assert re.findall(r"^batch (\d): \(\{'error': \[[\d.]+\]\}, 20\)", log, re.MULTILINE) == ["4", "5", "6"]
    assert log.endswith(f"error:  {model.test_outputs[-1][0]['error'][0] / 60:.6f}\n")


def test_max_test_err_skips_checkpoints_but_not_the_last(capsys):
    train(f"{NEW_RUN} --max-filesize 9")
    errors = [costs["error"][0] / cases for costs, cases in outcome("run")[2]]
    limit = sorted(errors)[1]
    train(f"{NEW_RUN} --max-filesize 9 --save-file picky --max-test-err {limit!r}")
    assert files("picky") == [name for name, e in zip(files(), errors, strict=True) if e <= limit or name == "3.3"]
    assert capsys.readouterr().out.count("above --max-test-err") == 3


def test_force_save_has_the_newest_weights():
    model = train(f"{NEW_RUN} --test-freq 5 --force-save --zip-save")
    assert outcome("run")[0] == model.device_weights.tolist()


@pytest.mark.parametrize(
    ("options", "subject"),
    [
        ("--at 'step 2.2.0'", r"The cost of batch 2\.2"),
        ("--at 'start test 1.6'", r"The test cost after batch 2\.3"),
        ("--at 'step test 1.6.3'", r"model_state/weights after batch 2\.3"),
    ],
)
def test_nan_stops_the_run_and_keeps_the_last_finite_checkpoint(options, subject, capsys):
    class Unsynced(Tiny):
        def sync_with_host(self):
            self.weights = self.device_weights

    with pytest.raises(NonFiniteError, match=rf"{subject} is NaN.* layer affected is 'line'.* checkpoint is run/2\.1"):
        train(f"{NEW_RUN} --fault nan {options}", Unsynced)
    assert ("<- error nan or inf!" in capsys.readouterr().out) == ("cost" in subject)
    assert files() == ["1.2", "2.1"]
    train("--load-file run")
    assert outcome("run") == unbroken()


def test_variables_are_stored_and_unstorable_ones_refused_before_training():
    model = make(NEW_RUN)
    assert model.set_var("best", (1, {2})) == model.get_var("best") == (1, {2})
    with pytest.raises(CheckpointError, match="model_state/lock cannot be stored"):
        model.set_var("lock", threading.Lock())
    model.best = np.float32(0.5)
    model.run()
    resumed = make("--load-file run")
    assert (resumed.best, resumed.has_var("best"), resumed.has_var("lock")) == (0.5, True, False)

    model = make(f"{NEW_RUN} --save-file other")
    model.model_state["lock"] = threading.Lock()
    with pytest.raises(CheckpointError, match="cannot be stored"):
        model.run()
    assert model.train_outputs == []


def test_unwritable_save_path_fails_before_the_first_batch():
    Path("file").touch()
    model = make(f"{RANGES} --save-path file/runs")
    with pytest.raises(CheckpointError, match="cannot be saved in file/runs"):
        model.run()
    assert model.train_data_provider.served == []


def test_missing_batch_is_found_before_training():
    Path("data").mkdir()
    for number in (1, 3, 4, 5, 6):
        Path(f"data/data_batch_{number}").touch()
    with pytest.raises(DataProviderException, match="has no batch 2"):
        make(f"{NEW_RUN} --data-path data")


def test_two_models_in_one_process_get_their_own_folders_and_settings(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "NOW")
    first, second = (make(f"{RANGES} --epochs 1 --dp-param gain={gain}") for gain in (1, 2))
    first.run()
    thread = threading.Thread(target=second.run)
    thread.start()
    thread.join()
    assert files("runs") == ["Tiny__NOW", "Tiny__NOW_2"]
    assert (first.dp_params["gain"], second.dp_params["gain"]) == (1, 2)
    assert first.seed != second.seed
    assert outcome(second.save_file)[0] == second.device_weights.tolist()


def test_folder_name_carries_the_chosen_options():
    class Named(Tiny):
        def __init__(self, op, load_dic):
            IGPUModel.__init__(self, "Net", op, load_dic, [("num_epochs", "ep"), ("test_batch_range", "t")])

    assert re.fullmatch(r"runs/Net_ep_500_t_4-6_\d{4}-\d\d-\d\d_\d\d\.\d\d\.\d\d", make(RANGES, Named).save_file)


def test_subclass_fills_missing_options():
    class Demo(Tiny):
        @classmethod
        def fill_missing_options(cls, op):
            op.set_value("test_batch_range", "9")

    assert make("--train-range 1", Demo).test_batch_range == [9]
