import numpy as np
import pytest

from gpumodel.model.class_mix import are_sorted
from tests.model.running import CASES, INPUTS, NEW_RUN, edit_batch, edit_meta, refusal, run, write_net


def test_sorted_batches_are_refused_with_the_command_that_mixes_them(capsys):
    edit_batch(1, labels=lambda _: np.arange(CASES) // 33)
    edit_batch(2, labels=lambda _: 1 + (np.arange(CASES) > 16))
    assert "gpumodel data shuffle data --train-range 1-2 --test-range 3-4 --out data-mixed" in refusal(NEW_RUN, capsys)
    assert len(run(f"{NEW_RUN} --shuffle 0 --save-file meant").train_outputs) == 2


def test_sorted_labels_of_a_multi_label_task_are_refused(capsys):
    edit_meta(task="labels")
    for number in range(1, 5):
        edit_batch(number, labels=lambda _, number=number: [[0, 2] if number == 1 else [1]] * CASES)
    write_net(f"{INPUTS} [out] type=fc inputs=data outputs=3 neuron=logistic [bce] type=cost.bce inputs=labels,out")
    assert "data shuffle" in refusal(NEW_RUN, capsys)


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


@pytest.mark.parametrize(("classes", "each", "files"), [(2, 40, 2), (10, 600, 5), (10, 100, 50), (500, 20, 10)])
@pytest.mark.parametrize("strays", [0, 0.03])
def test_a_sorted_set_is_found_out(classes, each, files, strays):
    rng, labels = np.random.default_rng(0), np.arange(classes).repeat(each)
    labels = np.where(rng.random(len(labels)) < strays, rng.integers(classes, size=len(labels)), labels)
    counts = np.array([np.bincount(part, minlength=classes) for part in np.split(labels, files)])
    assert any(are_sorted(counts[n], counts[n].sum(), counts[:n].sum(0), counts[:n].sum()) for n in range(1, files))
