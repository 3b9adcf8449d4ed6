import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from gpumodel.experiments.command import Command
from gpumodel.experiments.rate_finder import RateFinder, RateSweep
from tests.helpers.running import DEVICE, PLAIN_NET, RATES, make, run, write_net
from tests.helpers.verbs import TRAINING, printed, refusal

FACTORS = np.geomspace(1e-3, 1e3, 61)
NOISE = np.random.default_rng(0).normal(0, 0.05, FACTORS.size)


def tree():
    return {str(path) for path in Path().rglob("*")}


def suggested(log):
    return float(re.search(r"Suggested factor: (\S+)", log)[1])


def test_a_tenth_of_the_best_factor_is_suggested():
    sweep = RateSweep(FACTORS.tolist(), abs(np.log10(FACTORS / 10)).tolist(), diverged=False)
    assert (sweep.best, sweep.suggestion, sweep.was_still_falling) == (pytest.approx(10), 1, False)
    assert RateSweep(FACTORS.tolist(), (-np.log(FACTORS)).tolist(), diverged=False).was_still_falling


def test_the_flat_end_of_a_learnt_task_does_not_count():
    costs = np.maximum(-np.log10(FACTORS), 0) + 1e-6 / FACTORS
    assert 0.3 < RateSweep(FACTORS.tolist(), costs.tolist(), diverged=False).suggestion < 1


@pytest.mark.parametrize("costs", [2 + NOISE, 2 + FACTORS, np.full(FACTORS.size, 2.0), np.array([2.0])])
def test_noise_or_a_rise_suggests_nothing(costs):
    assert RateSweep(FACTORS.tolist(), costs.tolist(), diverged=False).suggestion is None


def test_a_factor_multiplies_every_rate():
    line = f"{TRAINING} --train-range 1 --mini 10 --epochs 1"
    write_net(params=f"{RATES} wc=0.1 [out] epsB=0")
    finder = RateFinder(*Command("find-lr", [], shlex.split(f"{line} {DEVICE}")).options())
    sweep = finder.sweep([4.0] * 5)
    write_net(params=f"{RATES.replace('001', '004')} wc=0.1 [out] epsB=0")
    trained = run(line)
    swept = {name: {} for name in trained.layers}
    finder.model.session.engine.read_state(swept)
    for name in "conv", "out":
        for key in "weights", "biases":
            np.testing.assert_array_equal(swept[name][key], trained.layers[name][key])
    assert np.mean(sweep.costs) == pytest.approx(trained.train_outputs[0][0]["logprob"][0] / 50)


def test_the_suggestion_makes_up_for_rates_that_are_far_off_and_only_a_plot_is_left(capsys):
    before = tree()
    line = f"find-lr {TRAINING} --save-file run --mini 25"
    first = printed(f"{line} --min-factor 1e-4 --max-factor 1e6", capsys)
    assert 1 < suggested(first) < 20  # the cost is flat at 0 from about 50 on
    assert tree() - before == {"find-lr.png"}
    assert Path("find-lr.png").read_bytes().startswith(b"\x89PNG")
    write_net(params="[DEFAULT] epsW=0.1 epsB=1 momW=0.9 momB=0.9 coeff=1")
    second = printed(f"{line} --min-factor 1e-7 --max-factor 1e3", capsys)
    assert suggested(second) == pytest.approx(suggested(first) / 1000)


def test_the_printed_options_apply_the_factor(capsys):
    layers = PLAIN_NET.replace("inputs=conv ", "inputs=conv,data ").replace("initW=0.05", "initW=0.05,0.001")
    write_net(layers, f"{RATES} [out] epsW=exp[base=0.0002;tgtFactor=5],0")
    log = printed(f"find-lr {TRAINING} --mini 25", capsys)
    options, factor = log.splitlines()[-2], suggested(log)
    assert options.count("--set") == 3  # one for all biases
    conv, out = make(f"{TRAINING} {options}").net.trainable.values()
    rates = [rate.at(1) for rate in (*conv.weight_rates, *out.weight_rates, conv.bias_rate, out.bias_rate)]
    assert rates == pytest.approx(factor * np.array([0.0001, 0.0002 / 5, 0, 0.001, 0.001]))


def test_divergence_at_once_gives_advice(capsys):
    log = printed(f"find-lr {TRAINING} --min-factor 1e30 --max-factor 1e40 --out plot.svg", capsys, status=1)
    assert "Training diverged" in log
    assert "Try a lower --min-factor" in log
    assert Path("plot.svg").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--steps 3", "from 20 to 100,000"),
        ("--min-factor 0", "no finite number above 0"),
        ("--min-factor 5 --max-factor 2", "must be below --max-factor"),
        ("--out plot.txt", "which format"),
        ("--stepz 30", "Unknown option --stepz"),
    ],
)
def test_refusals(words, message, capsys):
    assert message in refusal(f"find-lr {TRAINING} {words}", capsys)


def test_a_frozen_net_is_refused(capsys):
    write_net(params="[DEFAULT] epsW=0 epsB=0 momW=0 momB=0 coeff=1")
    assert "Every rate of the net is 0" in refusal(f"find-lr {TRAINING}", capsys)
