"""Several ranks give the result of one."""

import shlex
import sys
from pathlib import Path

import pytest

from gpumodel.runs import read_run
from providers import load_pickle
from tests.helpers.running import CONV, COST, INPUTS, RANDOM_NET, RATES, assert_same_run, run, saved, write_net
from tests.ranks.running import CONVNET, RUN, SCRIPT, assert_as_one_process, assert_close, mpirun, succeed, write_jpegs
from tests.ranks.script import Noisy

HYBRID_NET = f"""{INPUTS} [conv] {CONV} inputs=data neuron=relu gpu=0,1
    [left] type=fc inputs=conv outputs=6 initW=0.02 neuron=relu gpu=0
    [right] type=fc inputs=conv outputs=6 initW=0.02 neuron=relu gpu=1
    [out] type=fc inputs=left,right outputs=3 initW=0.1,0.1 gpu=0 [probs] type=softmax inputs=out {COST} gpu=0"""


def monitored(folder):
    return [row.values for row in read_run(folder).metrics() if row.kind == "monitor"]


@pytest.mark.parametrize("ranks", [2, 3])
def test_dropout_crops_and_a_short_minibatch(ranks):
    log = succeed(f"{RUN} --ranks {ranks}")
    assert_as_one_process(RUN)
    assert (log.count(f"Running on {ranks} ranks"), log.count("\n1.2 (50.00%)..."), log.count("%|")) == (1, 1, 0)
    command = shlex.split(log.partition("To resume:")[2].splitlines()[0])
    assert command[:3] == [sys.executable, str(CONVNET), "--load-file"]
    assert f"--ranks {ranks}" in shlex.join(command)


def test_jpegs_that_each_rank_decodes_in_part_with_mixing_and_monitors():
    write_jpegs()
    line = f"{RUN} --mixup 1 --monitor conv"
    succeed(f"{line} --ranks 3")
    assert_as_one_process(line)
    activity = [[row["conv/activations/rms"] for row in monitored(folder)] for folder in ("run", "alone")]
    assert len(activity[1]) == 2
    assert_close(*activity)


def test_a_hybrid_net_whose_images_and_labels_go_to_different_ranks():
    write_jpegs()
    write_net(HYBRID_NET)
    succeed(f"{RUN} --ranks 2")
    assert_as_one_process(RUN)


@pytest.mark.parametrize(("ranks", "places"), [(2, ("", "")), (3, ("", "")), (3, ("gpu=0,1", "gpu=1,2"))])
def test_large_gradients_of_which_each_rank_sums_a_part(ranks, places):
    wide = "type=fc neuron=relu initW=0.002 outputs"
    write_net(f"""{INPUTS} [first] {wide}=1031 inputs=data {places[0]} [second] {wide}=1021 inputs=first {places[1]}
        [out] type=fc inputs=second outputs=3 initW=0.05 {places[1]} [probs] type=softmax inputs=out {COST}""")
    succeed(f"{RUN} --ranks {ranks}")
    assert_as_one_process(RUN)


def test_batch_norm_is_shared_only_on_request():
    write_net(RANDOM_NET, f"{RATES} [drop] keep=0.7")
    succeed(f"{RUN} --ranks 3 --share-norm")
    assert_as_one_process(RUN)
    succeed(f"{RUN} --ranks 2 --save-file apart")
    with pytest.raises(AssertionError):
        assert_close(saved("apart")["train_outputs"], saved("alone")["train_outputs"])


def test_a_script_that_edits_its_batches():
    succeed(f"{RUN} --ranks 3", script=SCRIPT)
    assert_as_one_process(RUN, model=Noisy)


def test_a_scheme_starts_new_engines_on_all_ranks():
    Path("scheme.cfg").write_text("[first]\nepochs=1\n[second]\nepochs=1\nconv.epsW=0.00001\n")
    line = f"{RUN} --epochs 2 --scheme scheme.cfg"
    assert "1e-05" in succeed(f"{line} --ranks 2")
    assert_as_one_process(line)


def test_features_and_views():
    write_jpegs()
    run(RUN)
    for name, mode, file in [
        ("features", "--write-features conv --feature-path", "data_batch_4"),
        ("views", "--test-only --multiview-test --test-out", "test_preds_4"),
    ]:
        succeed(f"--load-file run --ranks 2 {mode} {name}")
        run(f"--load-file run {mode} {name}-alone")
        assert_close(*(load_pickle(f"{folder}/{file}")["data"] for folder in (name, f"{name}-alone")))


def test_a_run_resumes_on_any_number_of_ranks():
    succeed(f"{RUN} --ranks 2")
    succeed("--load-file run --epochs 2 --ranks 3")
    run("--load-file run --epochs 3")
    assert_as_one_process(f"{RUN} --epochs 3")


def test_a_resume_on_as_many_ranks_is_exact_and_mpirun_changes_nothing():
    write_net(RANDOM_NET, f"{RATES} [drop] keep=0.7 [out] updatePeriod=3")
    succeed(f"{RUN} --ranks 3 --epochs 2 --save-file unbroken")
    succeed(f"{RUN} --ranks 3")
    log = succeed("--load-file run --epochs 2", starter=mpirun(3))
    assert_same_run("run", "unbroken")
    assert (log.count(f"To resume:   mpirun -n 3 {sys.executable} "), log.count("%|")) == (1, 0)


def test_balanced_classes_and_their_scores():
    write_jpegs()
    line = f"{RUN} --set logprob.classWeights=balanced --set logprob.smoothing=0.1 --metric f1"
    succeed(f"{line} --ranks 2")
    assert_as_one_process(line)
    assert_close(*([test.values for test in read_run(folder).metrics("test")] for folder in ("run", "alone")))
