"""A checkpoint on another folder than it was trained on."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from providers import load_pickle, save_pickle
from providers.classes import ClassMismatch, class_places
from tests.helpers.batch_folders import encode
from tests.helpers.old_pickles import old_checkpoint, old_layers
from tests.helpers.running import COST, HEAD, INPUTS, NEW_RUN, edit_batch, edit_meta, refusal, run, saved, write_net

NAMES = ["red", "green", "blue"]
OWN_PROVIDER = """from providers import LabeledDataProvider
class Own(LabeledDataProvider):
    def get_next_batch(self):
        epoch, number, batch = super().get_next_batch()
        return epoch, number, [batch["data"] - self.batch_meta["data_mean"], batch["labels"]]
"""


def other_folder(relabel=lambda labels: labels, **entries):
    """The same images, under a meta with another mean."""
    shutil.copytree("data", "other")
    edit_meta("other", data_mean=np.zeros((192, 1), np.float32), **entries)
    for path in Path("other").glob("data_batch_*"):
        batch = load_pickle(path)
        save_pickle(path, batch | {"labels": relabel(np.array(batch["labels"])).tolist()})


def assert_as_on_its_own_data(more=""):
    shutil.copytree("run", "moved")
    results = [run(f"--load-file run --test-only --data-path {name} {more}") for name in ("data", "other")]
    assert results[0].test_outputs[-1] == results[1].test_outputs[-1]
    run(f"--load-file run --epochs 2 {more}")
    run(f"--load-file moved --epochs 2 --data-path other {more}")
    np.testing.assert_equal(saved("moved"), saved("run"))


def store_jpegs():
    for number in range(1, 5):
        images = lambda data: [encode(image) for image in data.reshape(3, 8, 8, -1).transpose(3, 1, 2, 0)]  # noqa: E731
        edit_batch(number, data=images, labels=lambda labels: labels[:, None].tolist())
    edit_meta(dp_type="image", num_vis=192)


@pytest.mark.parametrize("line", ["", "--inner-size 6 --scalar-mean 3", "--normalize data", "jpegs"])
def test_its_mean_applies_and_classes_go_by_name(line):
    if line == "jpegs":
        store_jpegs()
    run(f"{NEW_RUN} {line.replace('jpegs', '')}")
    other_folder(lambda labels: (labels + 1) % 3, label_names=["blue", "red", "green"])
    assert_as_on_its_own_data()


def test_data_may_lack_classes():
    for number in range(1, 5):
        edit_batch(number, labels=lambda labels: labels // 2 * 2)
    run(NEW_RUN)
    other_folder(lambda labels: labels // 2, label_names=["red", "blue"])
    assert_as_on_its_own_data()


def test_labels_go_by_name_and_none_may_be_missing(capsys):
    edit_meta(task="labels")
    for number in range(1, 5):
        edit_batch(number, labels=lambda labels: np.c_[labels, labels * 0].tolist())
    write_net(f"{INPUTS} [out] type=fc inputs=data outputs=3 neuron=logistic [bce] type=cost.bce inputs=labels,out")
    run(NEW_RUN)
    other_folder(lambda labels: (labels + 1) % 3, label_names=["blue", "red", "green"])
    assert_as_on_its_own_data()
    edit_meta("other", label_names=["blue", "red"])
    assert "cannot serve those as" in refusal("-f run --test-only --data-path other", capsys)


def test_targets_go_by_name_and_take_the_runs_scaling():
    edit_meta(task="regression", target_mean=[1, 10, 100], target_std=[1, 5, 50])
    for number in range(1, 5):
        edit_batch(number, labels=lambda labels: labels[:, None] * [1.0, 10, 100])
    difference = "[gap] type=eltsum inputs=out,labels coeffs=1,-1 [sq] type=cost.sum2 inputs=gap"
    write_net(f"{INPUTS} [out] type=fc inputs=data outputs=3 {difference}", "[DEFAULT] epsW=1e-7 epsB=0 momW=0 coeff=1")
    run(NEW_RUN)
    scaling = {"target_mean": [7, 7, 7], "target_std": [2, 2, 2]}
    other_folder(lambda targets: targets[:, [2, 0, 1]], label_names=["blue", "red", "green"], **scaling)
    assert_as_on_its_own_data()


def test_a_users_provider_gets_the_mean_and_is_refused_another_order(capsys):
    Path("own.py").write_text(OWN_PROVIDER)
    edit_meta(num_vis=192)
    write_net(f"{INPUTS} {HEAD.format('data')} {COST}")
    run(f"{NEW_RUN} --data-provider own.py:Own")
    other_folder()
    assert_as_on_its_own_data("--data-provider own.py:Own")
    edit_meta("other", label_names=NAMES[::-1])
    assert "cannot serve those as" in refusal("-f moved --test-only --data-provider own.py:Own", capsys)


@pytest.mark.parametrize("mode", ["--test-only", "--epochs 2"])
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"label_names": ["red", "green", "pink"]}, "does not know: 'pink'"),
        ({"label_names": [*NAMES, "pink"]}, "does not know: 'pink'"),
        ({"label_names": ["red", "red", "blue"]}, "several are named 'red'"),
        ({"task": "regression"}, "has numbers to predict, where the net learnt one class"),
        ({"img_size": (4, 16), "num_colors": 3}, "cases of 3x4x16, where the net read 3x8x8"),
        ({"recipe": {"version": 1, "height": 8, "width": 8, "channels": 3, "fit": "pad"}}, "--fit pad"),
    ],
)
def test_what_cannot_be_matched_is_refused(mode, entries, message, capsys):
    run(NEW_RUN)
    other_folder(**entries)
    assert message in refusal(f"--load-file run --data-path other {mode}", capsys)
    assert (saved()["epoch"], saved()["class_names"]) == (1, NAMES)


def test_features_of_other_classes_keep_their_labels_and_get_no_score():
    run(NEW_RUN)
    other_folder(label_names=["ant", "bee", "cat"])
    models = [run(f"-f run --data-path {x} --write-features conv --feature-path {x}-f") for x in ("data", "other")]
    np.testing.assert_equal(load_pickle("other-f/data_batch_3"), load_pickle("data-f/data_batch_3"))
    assert [list(model.test_outputs[-1][0]) for model in models] == [["logprob"], []]


def test_two_classes_of_one_name_match_only_in_the_same_list():
    known = ["crane", "hen", "crane"]
    assert (class_places(known, known), class_places(["hen"], known)) == ([0, 1, 2], [1])
    with pytest.raises(ClassMismatch, match="crane"):
        class_places(["hen", "crane"], known)


def test_cuda_convnets_checkpoint_is_held_to_the_folder_that_it_names():
    layers = old_layers(1, np.random.default_rng(0).standard_normal((192, 3), np.float32) / 1000)
    state = {"epoch": 1, "batchnum": 1, "train_outputs": [], "test_outputs": [], "layers": layers}
    given = {"data_path": "data", "dp_type": "cifar", "train_batch_range": [1], "test_batch_range": [3]}
    Path("old").write_bytes(old_checkpoint(1, state, given))
    other_folder(lambda labels: (labels + 1) % 3, label_names=["blue", "red", "green"])
    own, other = (run(f"--load-file old --test-only --data-path {name}").test_outputs for name in ("data", "other"))
    assert own == other
