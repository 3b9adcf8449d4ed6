"""The study verbs under today's update rules."""

import numpy as np

from tests.helpers.running import run, saved, write_net
from tests.helpers.verbs import TRAINING, assert_same_training, printed, verb

RULE = "[DEFAULT] optimizer=adamw average=0.9 updatePeriod=3 epsB=0.001 coeff=1"


def test_pruning_clears_every_array_of_a_weight():
    write_net(params=f"{RULE} epsW=0.001")
    run(f"{TRAINING} --epochs 1 --save-file run")
    verb("prune run --sparsity 0.5 --scope layer --out pruned")
    layer = saved("pruned")["layers"]["out"]
    kept = layer["weights"][0] != 0
    assert kept.mean() == 0.5
    for key in "weightsMean", "weightsSquares", "weightsAverage", "weightsPending":
        np.testing.assert_array_equal(layer[key][0], saved()["layers"]["out"][key][0] * kept)


def test_find_lr_looks_past_the_warm_up_and_leaves_frozen_layers_alone(capsys):
    lines = []
    for rate in "0.001", "cosine[base=0.001;warmup=0.1]":
        write_net(params=f"[DEFAULT] optimizer=nesterov epsW={rate} epsB={rate} coeff=1 [conv] frozen=true")
        lines.append(printed(f"find-lr {TRAINING} --mini 25 --steps 60", capsys).splitlines())
    assert lines[0][-4] == lines[1][-4] and lines[1][-4].startswith("Suggested")
    assert "*.epsW=cosine[base=" in lines[1][-2] and "warmup=0.1]" in lines[1][-2]


def test_the_dense_round_of_a_lottery_is_the_plain_run():
    write_net(params=f"{RULE} epsW=cosine[base=0.001;warmup=0.2]")
    verb(f"lottery {TRAINING} --epochs 2 --sparsity 0.5 --rewind 1 --out study")
    verb(f"train {TRAINING} --epochs 2 --save-file plain")
    assert_same_training("study/round-0", "plain")
    assert np.mean(saved("study/round-1")["layers"]["out"]["weightsAverage"][0] == 0) > 0.25
