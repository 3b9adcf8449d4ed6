"""Today's update rules in whole runs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.running import CONV, COST, DEVICE, HEAD, INPUTS, NEW_RUN, assert_same_run, run, saved, write_net
from tests.helpers.scripted_runs import stopped_after

SCRIPT = Path(__file__).parents[2] / "convnet.py"
NET = f"{INPUTS} [conv] {CONV} inputs=data [norm] type=batchnorm neuron=relu {HEAD.format('norm')} {COST}"
RATES = "[DEFAULT] epsW=cosine[base=0.01;warmup=0.3] epsB=onecycle[base=0.01] momW=0.9 momB=0.9 wc=0.01 coeff=1"
RULES = [
    "optimizer=nesterov smoothing=0.1",
    "optimizer=adamw updatePeriod=3",
    "optimizer=muon clipNorm=0.5",
    "clipNorm=0.5 updatePeriod=4 average=0.9",
]


@pytest.mark.parametrize("keys", RULES)
def test_a_run_that_is_resumed_in_the_middle_of_a_batch_has_the_same_bits(keys, monkeypatch):
    write_net(NET, f"{RATES} {keys}")
    run(f"{NEW_RUN} --epochs 3 --save-file straight")
    stopped_after(3, f"{NEW_RUN} --epochs 3", monkeypatch)
    subprocess.run([sys.executable, SCRIPT, "-f", "run", *DEVICE.split()], check=True, capture_output=True)
    assert_same_run("run", "straight")


def test_accumulation_trains_as_the_larger_minibatch_does():
    write_net(params="[DEFAULT] optimizer=nesterov epsW=0.0001 epsB=0.001 clipNorm=5 coeff=1")
    whole = run(f"{NEW_RUN} --mini 50 --save-file whole").layers
    parts = run(f"{NEW_RUN} --mini 10 --set DEFAULT.updatePeriod=5").layers
    np.testing.assert_allclose(parts["conv"]["weightsInc"][0], whole["conv"]["weightsInc"][0], rtol=1e-3, atol=1e-9)


def test_tests_use_the_average_and_training_does_not():
    write_net(NET, RATES)
    plain, averaged = run(f"{NEW_RUN} --save-file plain"), run(f"{NEW_RUN} --set *.average=0.9")
    assert plain.train_outputs == averaged.train_outputs
    options = "", "--set *.average=0"
    with_average, without = (run(f"-f run --test-only 1 {option}").test_outputs[-1] for option in options)
    assert with_average != without == run("-f plain --test-only 1").test_outputs[-1]


def test_arrays_that_are_switched_off_do_not_come_back():
    write_net(NET, f"{RATES} optimizer=adamw average=0.9")
    steps = run(NEW_RUN).layers["conv"]["weightsUpdates"][0].item()
    run("-f run --epochs 2 --set *.optimizer=momentum --set *.average=0")
    assert {key for key in saved()["layers"]["norm"] if key.startswith(("biases", "mean"))} == {
        "biases",
        "biasesInc",
        "mean",
    }
    layer = run("-f run --epochs 3 --set *.optimizer=adamw --set *.average=0.9").layers["conv"]
    assert layer["weightsUpdates"][0].item() == layer["weightsAverageUpdates"][0].item() == steps == 14


def test_a_scheme_keeps_the_moments_until_it_changes_the_optimiser():
    write_net(NET, f"{RATES} optimizer=muon average=0.9 [conv] frozen=true")
    stages = "[a] epochs=1 [b] epochs=1 *.optimizer=adamw conv.frozen=false [c] epochs=1 rate=0.5 @batchnorm.wc=0"
    Path("scheme.cfg").write_text("\n".join(stages.split()))
    layer = run(f"{NEW_RUN} --epochs 3 --scheme scheme.cfg").layers["conv"]
    assert (layer["weightsUpdates"][0].item(), layer["weightsAverageUpdates"][0].item()) == (28, 42)
