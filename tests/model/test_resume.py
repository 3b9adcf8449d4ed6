import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.old_pickles import old_checkpoint, old_layers
from tests.helpers.running import (
    CASES,
    NEW_RUN,
    RANDOM_NET,
    RATES,
    assert_same_run,
    edit_batch,
    refusal,
    run,
    saved,
    write_net,
)
from tests.helpers.scripted_runs import stopped_after

RANDOM_RUN = f"{NEW_RUN} --inner-size 6 --test-freq 3 --epochs 3"


@pytest.fixture
def unbroken():
    write_net(RANDOM_NET, f"{RATES} [drop] keep=0.7 [out] updatePeriod=3")
    run(f"{RANDOM_RUN} --save-file unbroken")
    return "unbroken"


def test_six_batches_equal_two_and_four_without_either_file(unbroken, capsys):
    run(f"{RANDOM_RUN} --epochs 1")
    Path("layers.cfg").unlink()
    Path("params.cfg").unlink()
    run("--load-file run --epochs 3")
    assert "params.cfg is gone" in capsys.readouterr().out
    assert_same_run("run", unbroken)


def test_resume_in_the_middle_of_a_batch_is_exact(unbroken, monkeypatch):
    stopped_after(2, RANDOM_RUN, monkeypatch)
    run(RANDOM_RUN)
    assert_same_run("run", unbroken)


@pytest.mark.parametrize("mini", [4, 7, 64])
def test_with_another_minibatch_size_the_rest_of_the_batch_is_trained_once(mini, monkeypatch):
    write_net(params="[DEFAULT] epsW=0 epsB=0 momW=0 momB=0 coeff=1")
    expected = run(f"{NEW_RUN} --save-file unbroken").train_outputs[0]
    stopped_after(2, f"{NEW_RUN} --epochs 2", monkeypatch)
    costs, cases = run(f"--load-file run --mini {mini}").train_outputs[2]
    assert (costs["logprob"], cases) == (pytest.approx(expected[0]["logprob"], rel=1e-5), CASES)


def test_an_interrupted_batch_that_has_since_shrunk_is_taken_from_its_start(monkeypatch):
    done = stopped_after(2, f"{NEW_RUN} --epochs 2", monkeypatch)
    edit_batch(1, data=lambda data: data[:, :10], labels=lambda labels: labels[:10])
    assert run("--load-file run").train_outputs[2][1] == done + 10


def test_an_edited_parameter_file_applies_and_each_change_is_printed(capsys):
    write_net(params=f"{RATES} [out] epsW=linear[base=0.0001;tgtFactor=10]")
    run(NEW_RUN)
    before = saved()["layers"]
    write_net(params=f"{RATES} [conv] epsW=0 [out] epsW=linear[base=0.0001;tgtFactor=10]")
    capsys.readouterr()
    run("--load-file run --epochs 2")
    changes = [line for line in capsys.readouterr().out.splitlines() if " -> " in line]
    assert changes == [
        "Layer 'conv' epsW: 0.0001 -> 0.0",
        "Layer 'out' epsW at this point of its schedule: 1e-05 -> 5.5e-05",
    ]
    after = saved()["layers"]
    assert [np.array_equal(before[name]["weights"], after[name]["weights"]) for name in ("conv", "out")] == [
        True,
        False,
    ]


def test_newly_named_files_are_never_passed_over_in_silence(capsys):
    run(NEW_RUN)
    assert "prams.cfg" in refusal("--load-file run --layer-params prams.cfg", capsys)
    assert "other.cfg: cannot be read" in refusal("--load-file run --layer-def other.cfg", capsys)


def test_modes_are_not_inherited_even_after_a_forced_save():
    run(f"{NEW_RUN} --inner-size 6")
    run("--load-file run --test-only --multiview-test --force-save --write-features conv --feature-path features")
    model = run("--load-file run --epochs 2")
    assert (model.epoch, len(model.train_outputs), model.multiview_test, model.write_features) == (2, 4, 0, "")


def test_a_moved_run_saves_where_it_is_and_a_new_range_skips_no_batch(capsys):
    run(NEW_RUN)
    shutil.move("run", "moved")
    run("--load-file moved --train-range 3-4 --test-range 1")
    assert ("\n1.3 (" in capsys.readouterr().out, Path("moved/1.4").exists(), Path("run").exists()) == (
        True,
        True,
        False,
    )


def test_testing_takes_the_whole_range_and_no_training_batch():
    run(NEW_RUN)
    for number in 1, 2:
        Path(f"data/data_batch_{number}").unlink()
    assert run("--load-file run --test-only").test_outputs[-1][1] == 2 * CASES


@pytest.mark.parametrize("version", [1, 2])
def test_cuda_convnets_checkpoints_test_and_resume(version):
    weights = np.random.default_rng(0).standard_normal((192, 3), np.float32) / 1000
    state = {"epoch": 1, "batchnum": 1, "train_outputs": [], "test_outputs": [], "layers": old_layers(version, weights)}
    given = {"data_path": "data", "dp_type": "cifar", "train_batch_range": [1, 2], "test_batch_range": [3]}
    given |= {"layer_def": "gone.cfg", "layer_params": "gone.cfg", "num_epochs": 1, "multiview_test": 1}
    original = old_checkpoint(version, state, given)
    Path("old").mkdir()
    Path("old/1.1").write_bytes(original)

    model = run("--load-file old --test-only")
    _, _, (images, labels) = model.get_next_batch(train=False)
    assert images[0, 0] == model.test_data_provider.get_batch(3)["data"][0, 0] - 110.0 + (version == 2)
    scores = np.exp(weights.T @ images)
    cost = -np.log((scores / scores.sum(axis=0))[labels.astype(int), np.arange(CASES)]).sum()
    assert model.test_outputs[-1][0]["logprob"][0] == pytest.approx(cost, rel=1e-5)

    run("--load-file old")
    model = run("--load-file old --epochs 2")
    assert (len(model.train_outputs), model.shuffle, model.engine_precision) == (3, 0, "fp32")
    assert Path("old/1.1").read_bytes() == original
