"""Balanced class weights, and the scores that show a neglected class."""

from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel import ConvNet
from gpumodel.example.starter import are_uneven
from gpumodel.experiments.metrics import metrics_of
from gpumodel.runs import read_run
from providers import load_pickle, save_pickle
from tests.helpers.running import (
    CASES,
    COST,
    HEAD,
    INPUTS,
    NEW_RUN,
    RATES,
    assert_same_run,
    edit_batch,
    edit_meta,
    refusal,
    run,
    saved,
    write_net,
)
from tests.helpers.scripted_runs import stopped_after

BALANCED = f"{RATES} [logprob] classWeights=balanced"
LINEAR = f"{INPUTS} {HEAD.format('data')} {COST}"
BINARY = f"""{INPUTS} [out] type=fc inputs=data outputs=1 initW=0.001 neuron=logistic
    [logprob] type=cost.bce inputs=labels,out"""
ONE_STEP = f"{NEW_RUN} --train-range 1 --mini {CASES} --precision fp32"
BIASES_ONLY = "[DEFAULT] epsW=0 epsB=1 momW=0 momB=0 coeff=1 [logprob] classWeights=balanced"


class Hooked(ConvNet):
    def parse_batch_data(self, batch_data, train=True):
        batch_data[2][1][...] = 2 - batch_data[2][1]
        return batch_data


def relabel(number, *counts):
    labels = np.random.default_rng(number).permutation(np.repeat(np.arange(len(counts)), counts))
    edit_batch(number, labels=lambda _: labels.tolist())


def stored_weights(folder="run"):
    return saved(folder)["net_description"]["data"]["balanced_weights"]["logprob"]


def stored_images(number):
    batch = load_pickle(f"data/data_batch_{number}")
    return batch["data"].T.reshape(-1, 3, 8, 8).transpose(0, 2, 3, 1), np.array(batch["labels"])


def expected_scores(model, numbers):
    images, labels = map(np.concatenate, zip(*map(stored_images, numbers), strict=True))
    prediction = model.predict(images)
    guesses, errors = prediction.classes, ((prediction.values - np.eye(3)[labels]) ** 2).sum(axis=1)
    skill = 1 - np.mean([errors[labels == k].mean() for k in range(3)]) / (2 / 3)
    hits = np.array([np.sum((guesses == k) & (labels == k)) for k in range(3)])
    actual, declared = np.bincount(labels, minlength=3), np.bincount(guesses, minlength=3)
    f1 = np.mean(2 * hits / (actual + declared))
    return {
        "accuracy": hits.sum() / len(labels),
        "balanced-accuracy": np.mean(hits / actual),
        "f1": f1,
        "brier-skill": skill,
    }


@pytest.fixture(autouse=True)
def uneven_training_batches(small_project):
    relabel(1, 40, 8, 2)
    relabel(2, 40, 7, 3)
    write_net(params=BALANCED)


def test_the_weights_come_from_the_training_batches_and_are_logged(capsys):
    run(NEW_RUN)
    assert stored_weights() == pytest.approx([100 / 240, 100 / 45, 100 / 15])
    line = "'logprob': 6.67 for 'blue' (5 cases), 2.22 for 'green' (15 cases), 0.417 for 'red' (80 cases)"
    assert line in capsys.readouterr().out


def test_labels_are_counted_as_a_script_serves_them():
    run(NEW_RUN, Hooked)
    assert stored_weights() == pytest.approx([100 / 15, 100 / 45, 100 / 240])


def test_a_class_without_cases_does_not_count_and_a_stray_one_is_limited(monkeypatch):
    monkeypatch.setattr("gpumodel.model.balance.LARGEST_WEIGHT", 20)
    relabel(1, 49, 0, 1)
    run(ONE_STEP)
    assert stored_weights() == pytest.approx([50 / 98, 1, 20])


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_a_net_that_favours_no_class_is_not_pulled_towards_one(smoothing):
    write_net(LINEAR.replace("initW=0.05", "initW=0"), f"{BIASES_ONLY} smoothing={smoothing}")
    run(ONE_STEP)
    assert saved()["layers"]["out"]["biases"].ravel() == pytest.approx([0, 0, 0], abs=1e-6)
    run(f"{ONE_STEP} --save-file plain --set logprob.classWeights=")
    pull = (1 - smoothing) * (np.array([40, 8, 2]) / CASES - 1 / 3)
    assert saved("plain")["layers"]["out"]["biases"].ravel() == pytest.approx(pull, abs=1e-6)


def test_a_binary_costs_positives_weigh_as_much_as_its_negatives():
    for number in range(1, 5):
        relabel(number, 45, 5)
    edit_meta(label_names=["cat", "dog"])
    write_net(BINARY.replace("0.001", "0"), BIASES_ONLY)
    run(ONE_STEP)
    assert stored_weights() == [9]
    assert saved()["layers"]["out"]["biases"].ravel() == pytest.approx([0], abs=1e-6)
    assert read_run("run").metrics("test")[-1].values["balanced-accuracy"] == 0.5


def test_soft_targets_are_counted_by_their_shares():
    shares = np.tile(np.float32([[0.7], [0.2], [0.1]]), CASES)
    for number in range(1, 5):
        save_pickle(f"data/data_batch_{number}", {"matrices": [np.ones((4, CASES), np.float32), shares]})
    save_pickle("data/batches.meta", {"dp_type": "matrices", "dims": [4, 3], "label_names": ["a", "b", "c"]})
    write_net(LINEAR.replace("logreg", "crossent").replace("initW=0.05", "initW=0"), f"{BIASES_ONLY} smoothing=0.2")
    run(ONE_STEP)
    assert stored_weights() == pytest.approx([1 / 2.1, 1 / 0.6, 1 / 0.3])
    assert saved()["layers"]["out"]["biases"].ravel() == pytest.approx([0, 0, 0], abs=1e-6)


def test_tests_report_the_unweighted_cost_and_need_no_training_batch():
    weighted = run(NEW_RUN).test_outputs[-1]
    for number in 1, 2:
        Path(f"data/data_batch_{number}").unlink()
    assert run("-f run --test-only").test_outputs[-1] == weighted
    assert run("-f run --test-only --set logprob.classWeights=").test_outputs[-1] == weighted


def test_a_resume_is_exact_with_mixing_and_counts_again_only_for_another_range(monkeypatch, capsys):
    line = f"{NEW_RUN} --mixup 0.4 --cutmix 1 --set logprob.smoothing=0.1 --epochs 2 --metric f1"
    run(f"{line} --save-file unbroken")
    stopped_after(1, line, monkeypatch)
    capsys.readouterr()
    run(line)
    assert_same_run("run", "unbroken")
    assert "Balanced class weights" not in capsys.readouterr().out
    run("-f run --train-range 2 --epochs 3")
    assert stored_weights() == pytest.approx([50 / 120, 50 / 21, 50 / 9])


def test_a_stage_may_turn_balancing_on():
    write_net()
    Path("scheme.cfg").write_text("[plain]\nepochs=1\n[even]\nepochs=1\nlogprob.classWeights=balanced\n")
    run(f"{NEW_RUN.replace('--epochs 1', '')} --scheme scheme.cfg")
    assert stored_weights() == pytest.approx([100 / 240, 100 / 45, 100 / 15])


def test_targets_that_are_no_data_cannot_be_counted(capsys):
    write_net(LINEAR.replace(COST, "[logprob] type=cost.crossent inputs=probs,probs"), BALANCED)
    write_net(Path("layers.cfg").read_text().replace("[labels]\ntype=data\ndataIdx=1", ""), BALANCED)
    assert "'probs' is no data layer; give a number for each class" in refusal(NEW_RUN, capsys)


@pytest.mark.parametrize("views", ["", "--inner-size 6 --tta six"])
def test_scores_are_those_of_the_predictions_on_each_range(views, capsys):
    write_net()
    run(f"{NEW_RUN} --train-range 3 --valid-range 4 --test-range 1-2 --metric f1 --precision fp32 {views}")
    log, record, model = capsys.readouterr().out, read_run("run"), gpumodel.load("run", precision="fp32")
    for kind, title, numbers in ("valid", "Validation", [4]), ("test", "Test", [1, 2]):
        expected, values = expected_scores(model, numbers), record.metrics(kind)[-1].values
        assert {name: values[name] for name in expected} == pytest.approx(expected)
        assert f"{title} scores: accuracy {expected['accuracy']:.6f}, balanced-accuracy" in log
    assert (record.best.metric, record.best.higher_is_better) == ("f1", True)
    assert record.best.value == record.metrics("valid")[-1].values["f1"]


def test_the_highest_score_is_the_best():
    run(f"{NEW_RUN} --train-range 3 --test-range 4 --epochs 8 --test-freq 1 --metric balanced-accuracy")
    record = read_run("run")
    values = [test.values["balanced-accuracy"] for test in record.metrics("test")]
    assert min(values) < max(values) == record.best.value == metrics_of(record).best
    assert record.best_checkpoint.resolve().name.startswith(f"{values.index(max(values)) + 1}.")
    assert metrics_of(record, "f1").title == "test/max:f1"


def test_a_cost_keeps_its_name_and_a_regression_has_no_scores(capsys):
    write_net(LINEAR.replace("logprob", "f1"))
    run(f"{NEW_RUN} --metric f1")
    assert (read_run("run").best.metric, read_run("run").best.higher_is_better) == ("f1[1]", False)
    write_net(
        "[data] type=data dataIdx=0 [out] type=fc inputs=data outputs=1 initW=0.001 [c] type=cost.sum2 inputs=out"
    )
    assert "--metric f1 is for classes or labels" in refusal(f"{NEW_RUN} --save-file other --metric f1", capsys)


def test_which_classes_are_uneven():
    assert [are_uneven(counts) for counts in ([1000, 50], [30, 10], [29, 10], [10, 0, 10], [])] == [1, 1, 0, 0, 0]


def test_the_starter_net_finds_a_rare_class():
    rng = np.random.default_rng(0)

    def cases(common, rare):
        y = np.repeat([0, 1], [common, rare])
        return rng.normal(size=(len(y), 2)) + y[:, None], y

    (x, y), (unseen, truth) = cases(1000, 50), cases(200, 200)
    guesses = gpumodel.train(x, y, epochs=5, device="cpu", threads=1).predict(unseen).classes
    # The best rule finds 76% of either class; one that goes by the counts, 8% of the rare one.
    assert min(np.mean(guesses[truth == k] == k) for k in (0, 1)) > 0.6
