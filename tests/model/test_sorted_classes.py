from pathlib import Path

import numpy as np
import pytest

from gpumodel.model.class_mix import are_sorted
from providers import load_pickle, save_sequences
from tests.helpers.running import CASES, INPUTS, NEW_RUN, edit_batch, edit_meta, refusal, run, write_net


def test_sorted_batches_are_refused_with_the_command_that_mixes_them(capsys):
    edit_batch(1, labels=lambda _: np.arange(CASES) // 33)
    edit_batch(2, labels=lambda _: 1 + (np.arange(CASES) > 16))
    assert "gpumodel data shuffle data --train-range 1-2 --test-range 3-4 --out data-mixed" in refusal(NEW_RUN, capsys)
    assert not Path("run").exists()
    assert len(run(f"{NEW_RUN} --shuffle 0 --save-file meant").train_outputs) == 2


def test_a_batch_in_the_middle_is_found_in_its_turn(capsys):
    edit_batch(2, labels=np.zeros_like)
    for number in 1, 3:
        edit_batch(number, labels=lambda labels: np.maximum(labels, 1))
    assert "batch 2 has other classes than 1, 3" in refusal(f"{NEW_RUN} --train-range 1-3 --test-range 4", capsys)


def test_sorted_sequences_are_dealt_at_random():
    part = [[number] for number in range(60)], np.arange(60) // 30
    save_sequences("sequences", train=part, test=part, label_names="ab", steps=1, batch_size=30)
    batches = [load_pickle(f"sequences/data_batch_{number}") for number in range(1, 5)]
    assert [len(np.unique(batch["labels"])) for batch in batches] == [2, 2, 1, 1]
    assert sorted(batches[0]["places"] + batches[1]["places"]) == list(range(60))
    for batch in batches:
        assert np.ravel(batch["sequences"]).tolist() == batch["places"]
        assert np.ravel(batch["labels"]).tolist() == [place // 30 for place in batch["places"]]


def test_sorted_labels_of_a_multi_label_task_are_refused(capsys):
    edit_meta(task="labels")
    for number in range(1, 5):
        edit_batch(number, labels=lambda _, number=number: [[0, 2] if number == 1 else [1]] * CASES)
    write_net(f"{INPUTS} [out] type=fc inputs=data outputs=3 neuron=logistic [bce] type=cost.bce inputs=labels,out")
    assert "data shuffle" in refusal(NEW_RUN, capsys)


@pytest.mark.parametrize("outputs", [1, 3])
def test_batches_sorted_by_one_target_are_refused_and_mixed_ones_taken(outputs, capsys):
    edit_meta(task="regression", label_names=list("abc"[:outputs]))
    targets = np.random.default_rng(0).lognormal(size=(4 * CASES, outputs))
    head = "[gap] type=eltsum inputs=out,labels coeffs=1,-1 [cost] type=cost.sum2 inputs=gap"
    write_net(
        f"{INPUTS} [out] type=fc inputs=data outputs={outputs} {head}",
        "[DEFAULT] epsW=1e-8 epsB=0 momW=0 momB=0 coeff=1",
    )

    def deal(rows):
        for number, part in enumerate(np.split(rows, 4), 1):
            edit_batch(number, labels=lambda _, part=part: part)

    deal(targets[targets[:, -1].argsort()])
    assert "sorted by target: batch 3 has other targets" in refusal(
        f"{NEW_RUN} --train-range 1-3 --test-range 4", capsys
    )
    deal(targets)
    assert len(run(f"{NEW_RUN} --train-range 1-3 --test-range 4").train_outputs) == 3


def test_a_sorted_batch_of_all_classes_and_a_few_more_cases_of_one_are_taken():
    edit_batch(1, labels=np.sort)
    edit_batch(2, data=lambda data: data[:, :20], labels=lambda _: [2] * 20)
    assert len(run(f"{NEW_RUN} --mini 32").train_outputs) == 2


@pytest.mark.parametrize(("classes", "cases"), [(2, 16), (2, 1000), (10, 50), (100, 100), (1000, 128), (1000, 5000)])
def test_a_fair_deal_is_never_taken_for_a_sorted_one(classes, cases):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shares, earlier = rng.dirichlet(np.full(classes, 0.5)), cases * int(rng.integers(1, 50))
        assert not are_sorted(rng.multinomial(cases, shares), cases, rng.multinomial(earlier, shares), earlier)


@pytest.mark.parametrize(
    ("classes", "each", "files"), [(2, 40, 2), (10, 600, 5), (10, 100, 50), (500, 20, 10), (100, 8, 5)]
)
@pytest.mark.parametrize("strays", [0, 0.03])
def test_a_sorted_set_is_found_out(classes, each, files, strays):
    rng, labels = np.random.default_rng(0), np.arange(classes).repeat(each)
    labels = np.where(rng.random(len(labels)) < strays, rng.integers(classes, size=len(labels)), labels)
    counts = np.array([np.bincount(part, minlength=classes) for part in np.split(labels, files)])
    assert any(are_sorted(counts[n], counts[n].sum(), counts[:n].sum(0), counts[:n].sum()) for n in range(1, files))
