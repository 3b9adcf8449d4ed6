from pathlib import Path

import numpy as np
import pytest

from gpumodel.runs.metadata import read_metadata
from tests.helpers.running import saved
from tests.helpers.verbs import TRAINING, assert_same_training, printed, refusal, verb, weights


@pytest.fixture(autouse=True)
def dense(small_project):
    verb(f"train {TRAINING} --epochs 1 --save-file dense")


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_smallest_weights_go_and_the_source_stays(capsys):
    before = files("dense")
    log = printed("prune dense --sparsity 75% --out cut", capsys)
    whole = weights("dense")
    np.testing.assert_array_equal(weights("cut"), whole * (abs(whole) >= np.sort(abs(whole))[657]))
    assert ["total", "876", "219", "75.0%"] in [line.split() for line in log.splitlines()]
    assert "logprob" in log
    assert files("dense") == before

    layer = saved("cut")["layers"]["out"]
    (bits,), (matrix,) = layer["weightsMask"], layer["weights"]
    assert bits.nbytes == 768 // 8
    np.testing.assert_array_equal(np.unpackbits(bits, count=matrix.size).reshape(matrix.shape), matrix != 0)


def test_layers_are_pruned_apart_or_left_out():
    verb("prune dense --sparsity 0.5 --scope layer --out each")
    verb("prune dense --sparsity 0.5 --layers out --out one")
    counts = [np.count_nonzero(weights(run, [name])) for run in ("each", "one") for name in ("conv", "out")]
    assert counts == [54, 384, 108, 384]
    assert "weightsMask" not in saved("one")["layers"]["conv"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_way_to_train_on_keeps_the_masks_and_gives_the_same_bits(precision, capsys):
    prune = f"prune dense --sparsity 0.5 --scope layer --precision {precision}"
    log = printed(f"{prune} --out straight --epochs 3", capsys)
    assert "gpumodel train --load-file straight" in log
    verb(f"{prune} --out again --epochs 2")
    verb(f"{prune} --out again --epochs 3")
    verb(f"{prune} --out resumed")
    cut = weights("resumed")
    verb("train --load-file resumed --epochs 3")
    for other in "again", "resumed":
        assert_same_training("straight", other)
    np.testing.assert_array_equal(weights("straight") == 0, cut == 0)
    assert np.count_nonzero(weights("straight") != cut) > 400  # of 438


def test_the_record_has_the_parent_the_command_and_the_sparsity():
    verb("prune dense --sparsity 0.5 --scope layer --out cut")
    verb("train --load-file cut --epochs 2")
    dense, cut = read_metadata(Path("dense")), read_metadata(Path("cut"))
    assert cut.parent.id == dense.id != cut.id
    assert cut.launches[0].command[:5] == ["gpumodel", "prune", "dense", "--sparsity", "0.5"]
    assert (dense.hyperparameters.get("sparsity"), cut.hyperparameters["sparsity"]) == (None, "0.5")


def test_a_run_that_stopped_early_gets_new_patience():
    verb(f"train {TRAINING} --epochs 9 --test-freq 1 --valid-range 4 --patience 2 --min-delta 9 --save-file early")
    verb("prune early --sparsity 0.5 --scope layer --epochs 9 --out tuned")
    assert [len(saved(run)["train_outputs"]) for run in ("early", "tuned")] == [3, 6]


def test_masks_outlast_surgery():
    verb("prune dense --sparsity 0.5 --scope layer --out cut")
    verb("train --load-file cut --conv-to-local conv --epochs 2")
    assert np.count_nonzero(weights("cut", ["conv"])) == 54 * 64


def test_an_emptied_layer_gets_a_warning(capsys):
    verb("prune dense --sparsity 0.95 --out cut")
    assert "Layer 'conv' has no weight left" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dense --sparsity 90 --out cut", "write 0.9 or 90%"),
        ("dense --sparsity nan --out cut", "not between 0 and 1"),
        ("dense --sparsity 0.5 --layers cnv --out cut", "did you mean 'conv'"),
        ("dense --sparsity 0.5 --out dense", "dense holds a run that is not pruned as asked"),
        ("dense --sparsity 0.5 --out cut --check-grads", "takes no --check-grads"),
        ("dense --sparsity 0.5 --out cut --epochs 1", "--epochs counts from the start"),
        ("missing --sparsity 0.5 --out cut", "missing does not exist"),
        ("--sparsity 0.5 --out cut", "nothing to prune"),
        (f"--sparsity 0.5 --out cut {TRAINING}", "nothing to prune"),
    ],
)
def test_refusals_write_nothing(words, message, capsys):
    before = files(".")
    assert message in refusal(f"prune {words}", capsys)
    assert files(".") == before


def test_a_run_folder_stands_for_its_best_checkpoint(capsys):
    verb(f"train {TRAINING} --epochs 2 --test-freq 1 --metric max:logprob[0] --save-file run")  # the first is best
    assert not np.array_equal(weights("run/best"), weights("run"))
    assert "(the run's best checkpoint)" in printed("prune run --sparsity 0.5 --out cut", capsys)
    np.testing.assert_array_equal(weights("cut"), weights("run/best") * (weights("cut") != 0))
    verb("prune run --sparsity 0.5 --out cut --epochs 3")
