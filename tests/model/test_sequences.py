import csv
import os
import runpy
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet, load
from gpumodel.driver import RunStopped
from gpumodel.engine import engine
from gpumodel.inference import TrainedNet
from gpumodel.runs.progress import error_rate
from providers import load_pickle, save_sequences
from tests.helpers.running import COST, HEAD, INPUTS, NEW_RUN, assert_same_run, make, refusal, run, saved, write_net
from tests.helpers.verbs import printed

EXAMPLE = Path(__file__).parents[2] / "examples/sequences"
STEPS, LONGEST = 3, 12
RUN = f"{NEW_RUN} --data-path sequences --mini 4"


def write_lstm(steps=STEPS, inputs="data,flags", rate=0.05):
    lstm = f"[lstm] type=lstm inputs={inputs} steps={steps} outputs=5 initW=0.7"
    flags = "[flags] type=data dataIdx=2" * ("flags" in inputs)
    rates = f"[DEFAULT] epsW={rate} epsB={rate} momW=0.9 momB=0.9 coeff=1"
    write_net(f"{INPUTS} {flags} {lstm} {HEAD.format('lstm')} {COST}", rates)


def write_sequences(lengths):
    """Four batches, each with sequences of those lengths."""
    rng = np.random.default_rng(1)
    sequences = [rng.normal(size=(length, 2)) for length in lengths * 4]
    labels = [rng.integers(3, size=length) for length in lengths * 4]
    half = 2 * len(lengths)
    train, test = (sequences[:half], labels[:half]), (sequences[half:], labels[half:])
    save_sequences("sequences", train=train, test=test, label_names="abc", steps=STEPS, batch_size=len(lengths))


@pytest.fixture
def uneven():
    write_sequences([12, 1, 7, 20, 9, 5, 14, 11])
    write_lstm()


def final_states(folder, line):
    """The lstm's last output for each sequence of batch 3."""
    run(f"{RUN} {line} --save-file {folder}")
    model = run(f"--load-file {folder} --test-range 3 --write-features lstm --feature-path {folder}-features")
    sequences, pieces = model.test_data_provider.locate_cases(3)
    ends = [np.flatnonzero(sequences == number)[np.argmax(pieces[sequences == number])] for number in range(8)]
    return load_pickle(f"{folder}-features/data_batch_3")["data"][ends]


@pytest.mark.parametrize("line", ["--mini 1", "--mini 4", "--mini 8 --threads 2"])
def test_pieces_with_carrying_give_the_outputs_of_one_long_piece(line):
    write_sequences([12, 10, 11, 12, 12, 11, 10, 12])
    write_lstm(LONGEST, inputs="data", rate=0)
    whole = final_states("whole", f"--dp-param steps={LONGEST}")
    write_lstm(rate=0)
    np.testing.assert_allclose(final_states("carried", line), whole, atol=1e-5)
    write_lstm(inputs="data", rate=0)
    assert np.abs(final_states("forgotten", line) - whole).max() > 0.05


def stop_in_second_epoch(line, minibatches, monkeypatch):
    """SIGTERM comes in batch 2.1, which the engine ends after that many minibatches."""
    model, marshal = make(line), engine.batch_struct

    def cut_short(feeds, outputs, order, timetable, *others):
        if (model.epoch, model.batchnum) == (2, 1):
            timetable = replace(timetable, steps=timetable.steps[:minibatches])
            os.kill(os.getpid(), signal.SIGTERM)
        return marshal(feeds, outputs, order, timetable, *others)

    with monkeypatch.context() as patch, pytest.raises(RunStopped):
        patch.setattr(engine, "batch_struct", cut_short)
        patch.setattr(model, "interrupt_batch", lambda: None)
        model.run()
    assert ConvNet.load_checkpoint("run")["progress"]["steps_done"] == minibatches * model.minibatch_size


def test_resume_is_exact_between_batches_and_within_one(uneven, monkeypatch):
    line = f"{RUN} --test-freq 2 --epochs 3"
    run(f"{line} --save-file unbroken")
    run(f"{line} --epochs 1")
    stop_in_second_epoch(line, 3, monkeypatch)
    assert saved()["layers"]["lstm"]["memory"].any()
    run(line)
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("mini", [2, 5, 64])
def test_with_another_minibatch_size_a_run_goes_on_as_one_that_began_with_it(mini, uneven, monkeypatch):
    write_lstm(rate=0)
    expected = run(f"{RUN} --epochs 2 --mini {mini} --save-file unbroken")
    stop_in_second_epoch(f"{RUN} --epochs 2", 3, monkeypatch)
    resumed = run(f"--load-file run --mini {mini}")
    assert [cases for _, cases in resumed.train_outputs] == [cases for _, cases in expected.train_outputs]
    assert (resumed.train_outputs[-1], resumed.test_outputs[-1]) == (
        expected.train_outputs[-1],
        expected.test_outputs[-1],
    )


def test_a_test_does_not_depend_on_what_was_tested_before_or_change_training(uneven):
    run(f"{RUN} --epochs 2 --test-freq 1 --save-file often")
    run(f"{RUN} --epochs 2 --test-freq 4")
    np.testing.assert_equal(saved("often")["layers"], saved()["layers"])
    for batches in "3-4", "4":
        run(f"--load-file run --test-range {batches} --write-features probs --feature-path after-{batches}")
    np.testing.assert_equal(load_pickle("after-3-4/data_batch_4"), load_pickle("after-4/data_batch_4"))


def test_shuffle_0_keeps_the_stored_order(uneven):
    def orders(line):
        model = make(f"{RUN} {line}")
        return [each.locate_cases(1)[0].tolist() for each in (model.train_data_provider, model.test_data_provider)]

    (shuffled, stored), (kept, _) = orders(""), orders("--shuffle 0")
    assert kept == stored != shuffled


def test_carrying_through_shuffled_cases_is_refused(capsys):
    flags = "[flags] type=data dataIdx=1 [lstm] type=lstm inputs=data,flags steps=2 outputs=2"
    write_net(f"{INPUTS} {flags} {HEAD.format('lstm')} {COST}")
    assert "Layer 'lstm' carries its state" in refusal(NEW_RUN, capsys)
    assert not Path("run").exists()
    assert len(run(f"{NEW_RUN} --shuffle 0").train_outputs) == 2


def test_a_loaded_model_carries_from_call_to_call(uneven):
    run(RUN)
    model, pieces = load("run"), np.ones((2, 2 * STEPS))
    assert model.notes == []
    first, carried, anew = (model.features({0: pieces, 2: [flag] * 2}, "lstm") for flag in (0, 1, 0))
    np.testing.assert_equal(anew, first)
    assert np.abs(carried - first).max() > 0.01


def test_the_example_learns_and_carrying_helps(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_data.py", "rows"])
    runpy.run_path(str(EXAMPLE / "make_data.py"), run_name="__main__")
    line = f"{NEW_RUN} --data-path rows --layer-path {shlex.quote(str(EXAMPLE))} --train-range 1-3 --test-range 6"
    carried, forgotten = (
        error_rate(run(f"{line} --mini 50 --layer-def {name}.cfg --save-file {name}").test_outputs[-1])
        for name in ("layers", "forgetful-layers")
    )
    assert carried < min(0.4, forgotten - 0.03), (carried, forgotten)


def test_the_manuals_folder_can_be_made(capsys):
    page = (EXAMPLE.parents[1] / "docs/guides/sequences.md").read_text()
    code = page.split("```python")[1].split("```")[0]
    exec(code, {})
    assert f"# {capsys.readouterr().out.strip()}," in code
    write_lstm(steps=10)
    model = run(f"{NEW_RUN} --data-path data/walks --train-range 1-4 --test-range 5 --set out.outputs=2")
    assert error_rate(model.test_outputs[-1]) < 0.4


def test_a_prediction_has_all_of_a_sequence_s_history(uneven, capsys):
    """Training's tests cut long sequences at the ends of lanes, except with --mini 1."""
    run(f"{RUN} --save-file run --precision fp32")
    alone = run("--load-file run --test-range 3 --mini 1 --write-features probs --feature-path features")
    numbers, _ = alone.test_data_provider.locate_cases(3)
    expected, batch, model = load_pickle("features/data_batch_3"), load_pickle("sequences/data_batch_3"), load("run")
    each = model.predict_steps(batch["sequences"])
    for number, prediction in enumerate(each):
        np.testing.assert_allclose(prediction.values, expected["data"][numbers == number], atol=1e-5)
    np.testing.assert_array_equal(model.predict(batch["sequences"]).values, [own.values[-1] for own in each])

    accuracy = np.mean(expected["data"].argmax(axis=1) == expected["labels"][0])
    assert model.evaluate(batch["sequences"], batch["labels"]).accuracy == pytest.approx(accuracy)
    assert model.evaluate(batch["sequences"], [own[-1] for own in batch["labels"]]).cases == 8
    printed("evaluate run --test-range 3", capsys)
    assert len(np.load("evaluation/outputs.npy")) == len(numbers)
    np.save("one.npy", batch["sequences"][3])
    _, row = csv.reader(printed("predict run one.npy", capsys).splitlines())
    assert row[:2] == ["one.npy", each[3].class_names[-1]]

    del model.checkpoint.model_state["preprocessing"]["cutting"]  # as the first release stored it
    assert TrainedNet(model.checkpoint).cutting == model.trained.cutting


STEP_HEADS = {
    "classes": "[p] type=softmax inputs=out perPixel=true [cost] type=cost.pixels inputs=labels,p",
    "regression": "[real] type=data dataIdx=3 [p] type=eltprod inputs=out,real [cost] type=cost.huber inputs=labels,p",
}


@pytest.mark.parametrize("task", STEP_HEADS)
def test_a_label_at_each_step_is_learnt(task, capsys):
    """It is the value of the step before, or its sign, which at a piece's start only the carried state knows."""
    rng = np.random.default_rng(0)
    sequences = [rng.normal(size=length) for length in rng.integers(1, 30, 300)]
    labels = [np.r_[0, own[:-1]] > 0 if task == "classes" else np.r_[0, own[:-1]] for own in sequences]
    names, test = "ab" if task == "classes" else ["before"], (sequences[200:], labels[200:])
    parts = {"train": (sequences[:200], labels[:200]), "test": test}
    save_sequences("sequences", **parts, label_names=names, steps=4, task=task, each_step=True, batch_size=100)
    write_net(
        f"{INPUTS} [flags] type=data dataIdx=2 [lstm] type=lstm inputs=data,flags steps=4 outputs=8 initW=0.3"
        f" output=signal [out] type=conv filters={len(names)} filterSize=1 initW=0.3 {STEP_HEADS[task]}",
        "[DEFAULT] optimizer=adamw epsW=0.02 epsB=0.02 coeff=1" + " ignore=-1" * (task == "classes"),
    )
    run(f"{RUN} --test-range 3 --epochs 5 --save-file run --log brief")
    model = load("run")
    assert [len(own) for own in model.predict_steps(test[0])] == list(map(len, test[0]))
    for scores in model.evaluate(), model.evaluate(*test):
        assert scores.cases == sum(map(len, test[0]))
        assert (scores.accuracy if task == "classes" else scores.r2) > 0.9
    np.savez("two.npz", first=np.ones(5), second=np.ones(2))
    steps = [row[1] for row in csv.reader(printed("predict run two.npz", capsys).splitlines())]
    assert steps == ["step", *"01234", *"01"]
