import csv
import signal
from pathlib import Path

import numpy as np
import pytest

from gpumodel.experiments.lottery import even_steps
from gpumodel.model import ConvNet
from tests.helpers.running import PLAIN_NET, RATES, run, saved, write_net
from tests.helpers.verbs import TRAINING, assert_same_training, printed, refusal, verb, weights

SEARCH = f"lottery {TRAINING} --epochs 2"


def results(folder):
    with Path(folder, "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_rounds_prune_equal_shares():
    assert even_steps(0.875, 3) == pytest.approx([0.5, 0.75, 0.875])


@pytest.mark.parametrize("rewind", [0, 1])
def test_a_ticket_is_the_rewound_net_under_the_masks_of_the_round_before(rewind, capsys):
    write_net(params=f"{RATES} [conv] epsW=exp[base=0.0001;tgtFactor=10]")
    log = printed(f"{SEARCH} --sparsity 0.75 --rounds 2 --scope layer --rewind {rewind} --out study", capsys)
    verb(f"train {TRAINING} --epochs 2 --save-file plain")
    assert_same_training("study/round-0", "plain")
    assert len(saved("study/rewind")["train_outputs"]) == 2 * rewind

    half, quarter = (weights(f"study/round-{number}", ["out"]) for number in (1, 2))
    np.testing.assert_array_equal(quarter != 0, abs(half) >= np.sort(abs(half))[576])

    class ByHand(ConvNet):
        def init_model_state(self):
            super().init_model_state()
            for name in "conv", "out":
                self.layers[name]["weightsMask"] = saved("study/round-2")["layers"][name]["weightsMask"]

    run("--load-file study/rewind --save-file by-hand", ByHand)
    assert_same_training("study/round-2", "by-hand")

    costs, cases = run("--load-file by-hand --test-only").test_outputs[-1]
    error = costs["logprob"][1] / cases
    assert cases == 100
    assert [row["kept"] for row in results("study")] == ["876", "438", "219"]
    assert float(results("study")[2]["test_error"]) == pytest.approx(error)
    assert log.splitlines()[-2].split()[:4] == ["2", "75.0%", "219", f"{error:.4f}"]


@pytest.mark.parametrize("batches", [1, 3, 7])  # before the rewind point, in round 0, and in the last round
def test_a_stopped_search_goes_on_to_the_same_end(batches, monkeypatch):
    search = f"{SEARCH} --sparsity 0.5,0.75 --rewind 1"
    verb(f"{search} --out whole")
    started, get_case_order = [], ConvNet.get_case_order

    def stop_in_time(model, cases):
        started.append(model.batchnum)
        if len(started) == batches:
            signal.raise_signal(signal.SIGTERM)
        return get_case_order(model, cases)

    monkeypatch.setattr(ConvNet, "get_case_order", stop_in_time)
    verb(f"{search} --out parts", status=128 + signal.SIGTERM)
    verb(f"{search} --out parts")
    assert len(started) <= 8 + 1  # only the interrupted batch is started twice
    assert results("parts") == results("whole")
    np.testing.assert_equal(saved("parts/round-2")["layers"], saved("whole/round-2")["layers"])


def test_a_round_may_stop_early():
    verb(f"{SEARCH} --sparsity 0.5 --test-freq 1 --valid-range 4 --patience 1 --min-delta 9 --out study")
    assert [len(saved(f"study/round-{row['round']}")["train_outputs"]) for row in results("study")] == [2, 2]


def test_a_round_that_runs_out_of_time_is_not_taken_for_a_result(capsys):
    assert "Give the same command again" in refusal(f"{SEARCH} --sparsity 0.5 --max-time 0.000001s --out study", capsys)
    assert results("study") == []
    verb(f"{SEARCH} --sparsity 0.5 --max-time 1h --out study")
    assert len(results("study")) == 2


def test_a_search_is_extended_but_not_changed(capsys):
    verb(f"{SEARCH} --sparsity 0.5 --out study")
    log = printed(f"{SEARCH} --sparsity 0.5,0.75 --out study", capsys)
    assert [line for line in log.splitlines() if line.startswith("Round ")] == ["Round 2 of 2: sparsity 75.0%"]
    assert "has sparsity 0.5, not 0.6" in refusal(f"{SEARCH} --sparsity 0.6 --out study", capsys)
    assert "started with --epochs 2" in refusal(f"{SEARCH} --sparsity 0.5 --epochs 3 --out study", capsys)
    assert "started without --layers" in refusal(f"{SEARCH} --sparsity 0.5 --layers out --out study", capsys)
    Path("study/lottery.json").write_text("{")
    assert "lottery.json cannot be read" in refusal(f"{SEARCH} --sparsity 0.5 --out study", capsys)


def test_a_checkpoint_can_be_the_rewind_point(capsys):
    verb(f"train {TRAINING} --epochs 1 --save-file start")
    assert "Give a larger --epochs" in refusal("lottery start --sparsity 0.5 --out study", capsys)
    verb("lottery start --sparsity 0.5 --epochs 2 --out study")
    np.testing.assert_array_equal(weights("study/rewind"), weights("start"))
    assert np.count_nonzero(weights("study/round-1")) == 438


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sparsity 0.5,0.4 --out study", "does not rise"),
        ("--sparsity 0.5 --rewind 2 --out study", "Give a larger --epochs"),
        ("--sparsity 0.5 --layers probs --out study", "no layer with a weight matrix"),
        ("--sparsity 0.5 --test-only --out study", "takes no --test-only"),
        ("--sparsity 0.5 --test-range 2-4 --out study", "overlap in data_batch_2,"),
        ("--sparsity 0.5 --out data", "data is not empty"),
    ],
)
def test_refusals_leave_no_folder(words, message, capsys):
    assert message in refusal(f"{SEARCH} {words}", capsys)
    assert not Path("study").exists()


def test_every_round_has_the_same_cfg_files(monkeypatch, capsys):
    verb(f"{SEARCH} --sparsity 0.5 --out untouched")
    get_case_order = ConvNet.get_case_order

    def edit(model, cases):
        write_net(PLAIN_NET.replace("filters=4", "filters=6"), RATES.replace("0.9", "0.5"))
        return get_case_order(model, cases)

    monkeypatch.setattr(ConvNet, "get_case_order", edit)
    verb(f"{SEARCH} --sparsity 0.5 --out study")
    assert_same_training("study/round-1", "untouched/round-1")
    assert ".cfg has changed since the search" in refusal(f"{SEARCH} --sparsity 0.5,0.75 --out study", capsys)


def test_a_round_s_error_is_that_of_its_best_checkpoint():
    verb(f"{SEARCH} --sparsity 0.5 --test-freq 1 --metric max:logprob --out study")  # the worst, so not the last
    worst = max(costs["logprob"][1] / cases for costs, cases in saved("study/round-0")["test_outputs"])
    assert float(results("study")[0]["test_error"]) == pytest.approx(worst)


def test_an_edited_table_takes_force(capsys):
    verb(f"{SEARCH} --sparsity 0.5 --out study")
    Path("study/results.csv").write_text("with my remarks")
    assert "--force" in refusal(f"{SEARCH} --sparsity 0.5,0.75 --out study", capsys)
    verb(f"{SEARCH} --sparsity 0.5,0.75 --out study --force")
    assert len(results("study")) == 3
