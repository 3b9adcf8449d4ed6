import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gpumodel import IGPUModel
from gpumodel.checkpoint import CheckpointError
from gpumodel.options import OptionException
from providers import DataProviderException
from tests.helpers.old_pickles import old_checkpoint
from tests.helpers.tiny import SCRIPT
from tests.helpers.tiny_runs import NEW_RUN, RANGES, files, make, outcome, train, unbroken


@pytest.mark.parametrize("resume", ["--load-file run --epochs 3", "-f run --epochs 3", NEW_RUN])
@pytest.mark.parametrize("epochs", [1, 2])
def test_resume_is_exact(epochs, resume):
    train(f"{NEW_RUN} --epochs {epochs}")
    train(resume)
    assert outcome("run") == unbroken()
    assert files() == [f"{epochs}.3", "3.2", "3.3"]  # the first launch's result stays


def test_drawn_seed_and_provider_settings_are_kept():
    seed = train(f"{RANGES} --test-freq 2 --test-one 1 --epochs 1 --save-file run --dp-param gain=2").seed
    train("--load-file run --epochs 3")
    assert outcome("run") == unbroken(f"--seed {seed} --dp-param gain=2") != unbroken(f"--seed {seed}")
    with pytest.raises(OptionException, match=r"--seed .* cannot be changed"):
        make(f"--load-file run --seed {seed + 1}")


def test_seed_from_the_environment(monkeypatch):
    monkeypatch.setenv("CONVNET_RANDOM_SEED", "12")
    assert make(RANGES).dp_params["seed"] == 12


@pytest.mark.parametrize(
    ("fault", "place", "saved"),
    [
        ("refuse", "load 2.3", "2.2"),
        ("crash", "load 2.2", "2.1"),
        ("refuse", "start 2.3", "2.2"),
        ("crash", "load test 1.5", "2.1"),
        ("refuse", "load test 2.5", "3.3"),
        ("crash", "start 2.3", "2.1"),  # the weights might be half updated, so nothing new is saved
    ],
)
def test_an_error_ends_the_run_with_a_checkpoint(fault, place, saved):
    with pytest.raises(DataProviderException if fault == "refuse" else ZeroDivisionError):
        train(f"{NEW_RUN} --fault {fault} --at '{place}'")
    assert files()[-1] == saved
    train("--load-file run")
    assert outcome("run") == unbroken()


def test_the_same_model_can_run_again():
    model = make(f"{NEW_RUN} --fault refuse --at 'load test 1.5'")
    with pytest.raises(DataProviderException):
        model.run()
    model.run()
    assert outcome("run") == unbroken()


def test_finished_run_says_so(capsys):
    train(NEW_RUN)
    capsys.readouterr()
    assert train("--load-file run").train_data_provider.served == []
    log = capsys.readouterr().out
    assert "finished" in log
    assert "--load-file run/3.3 --epochs 6" in log


def test_modes_and_devices_are_not_inherited():
    train(f"{NEW_RUN} --epochs 1 --gpu 1")
    train("--load-file run --test-only --force-save --gpu 1")
    model = train("--load-file run --epochs 3")
    assert (model.test_only, model.force_save, model.device_ids) == (0, 0, [])
    assert outcome("run") == unbroken()


def test_moved_run_stays_where_it_is_now():
    train(f"{NEW_RUN} --epochs 1 --save-path runs")
    Path("run").rename("moved")
    train("--load-file moved --epochs 3")
    assert (files("."), outcome("moved")) == (["moved"], unbroken())


def test_resume_from_another_directory(monkeypatch, tmp_path):
    Path("data").mkdir()
    train(f"{NEW_RUN} --data-path data")
    monkeypatch.chdir("run")
    assert make("--load-file .").test_data_provider.data_dir == str(tmp_path / "data")


@pytest.mark.parametrize(("new_range", "first"), [("1-4", (1, 4)), ("7-9", (1, 7)), ("1-2", (2, 1))])
def test_changed_range_skips_no_batch(new_range, first):
    train(f"{NEW_RUN} --epochs 1")
    model = train(f"--load-file run --epochs 2 --train-range {new_range}")
    assert model.train_data_provider.served[0] == first
    assert IGPUModel.load_checkpoint("run")["name"] == f"2.{new_range[-1]}"


def test_older_checkpoint_branches_and_harms_no_newer_one(capsys):
    train(f"{NEW_RUN} --epochs 2")
    before = {name: Path("run", name).read_bytes() for name in files()}
    train("--load-file run/2.1 --epochs 3")
    assert "branches into" in capsys.readouterr().out
    assert {name: Path("run", name).read_bytes() for name in files()} == before
    train("--load-file run --epochs 3")
    assert outcome("run_from_2.1") == outcome("run") == unbroken()


def test_newest_checkpoint_by_name_goes_on_in_its_folder_and_stays():
    train(f"{NEW_RUN} --epochs 1")
    train("--load-file run/1.3 --epochs 3")
    assert files() == ["1.3", "3.2", "3.3"]


def test_renamed_copy_starts_a_new_folder():
    train(f"{NEW_RUN} --epochs 1")
    shutil.copy("run/1.3", "best")
    model = train("--load-file best --epochs 3")
    assert (files("."), outcome(model.save_file)) == (["best", "run", "runs"], unbroken())


def test_one_command_starts_from_a_checkpoint_and_resumes():
    train(f"{NEW_RUN} --epochs 1")
    train("--load-file run --save-file branch --epochs 2")
    model = train("--load-file run --save-file branch --epochs 3")
    assert model.train_data_provider.served[0] == (3, 1)
    assert (files(), outcome("branch")) == (["1.2", "1.3"], unbroken())


def test_damaged_newest_is_named_and_the_one_before_taken(capsys):
    train(NEW_RUN)
    os.truncate("run/3.3", 999)
    train("--load-file run")
    assert "run/3.3 is damaged" in capsys.readouterr().err
    assert outcome("run") == unbroken()
    assert capsys.readouterr().err == ""


def test_existing_folder_without_checkpoints_starts_a_run_and_keeps_its_files():
    Path("run").mkdir()
    Path("run/notes").touch()
    train(NEW_RUN)
    assert files() == ["3.2", "3.3", "notes"]


def test_checkpoints_that_appear_after_loading_are_respected():
    late = make(NEW_RUN)
    train(NEW_RUN)
    with pytest.raises(CheckpointError, match="Another run has saved"):
        late.run()


def test_cuda_convnet_checkpoint_resumes_and_is_never_touched():
    state = {"epoch": 1, "batchnum": 2, "train_outputs": [], "test_outputs": [], "weights": np.ones(3), "layers": []}
    given = {"train_batch_range": [1, 2, 3], "test_batch_range": [4], "num_epochs": 2, "testing_freq": 1}
    given |= {"test_only": 1, "save_file_override": "old", "save_path": "old"}
    content = old_checkpoint(1, state, given, defaults={"test_one": 1})
    Path("run").mkdir()
    Path("run/1.2").write_bytes(content)
    train("-f run --test-only --force-save")
    assert train("-f run").train_data_provider.served == [(1, 3), (2, 1), (2, 2), (2, 3)]
    assert (files("."), files(), Path("run/1.2").read_bytes()) == (["run"], ["1.2", "2.2", "2.3"], content)
    assert make("-f run").test_one == 1  # it keeps its rotation, however often it is saved


def test_provider_file_named_by_a_checkpoint_is_run_only_if_given_again(capsys):
    shutil.copy(SCRIPT, "my data.py")
    provider = "--data-provider 'my data.py:NoisyProvider'"
    train(f"{NEW_RUN} --epochs 1 {provider}")
    assert f"--load-file run {provider} --epochs 2\n" in capsys.readouterr().out
    with pytest.raises(OptionException, match=f"If you trust that file, add: {provider}"):
        make("--load-file run --epochs 3")
    train(f"--load-file run --epochs 3 {provider}")
    assert outcome("run") == unbroken()


def test_provider_file_in_the_stored_state_is_not_run_either():
    model = make(NEW_RUN)
    model.set_var("dp_type", "other.py:Provider")
    model.run()
    with pytest.raises(OptionException, match="If you trust"):
        _ = make("--load-file run --test-only").train_data_provider


def test_history_of_100_000_batches():
    model = make(f"{NEW_RUN} --epochs 1")
    model.train_outputs += [({"error": [float(i)]}, 20) for i in range(100_000)]
    model.run()
    history = train("--load-file run --epochs 2").train_outputs
    assert (len(history), history[99_999]) == (100_006, ({"error": [99_999.0]}, 20))
