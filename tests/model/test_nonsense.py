"""Training that could only give nonsense is refused, and the advice works."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.running import CASES, COST, HEAD, INPUTS, NEW_RUN, edit_batch, edit_meta, refusal, run, write_net

RATES = "[DEFAULT] epsW=1e-7 epsB=1e-7 momW=0 momB=0 coeff=1"
FC = "[out] type=fc inputs=data outputs={} initW=0.0001"
SOFTMAX = "[probs] type=softmax inputs=out"
BCE = "neuron=logistic [cost] type=cost.bce inputs=labels,out"
HEADS = {
    "cost.logreg": f"{SOFTMAX} {COST}",
    "cost.crossent": f"{SOFTMAX} [cost] type=cost.crossent inputs=labels,probs",
    "cost.bce": BCE,
    "cost.sum2": "[gap] type=eltsum inputs=out,labels coeffs=1,-1 [cost] type=cost.sum2 inputs=gap",
}


def write_task(task, outputs=3, names=None):
    edit_meta(task=task, label_names=names or [str(number) for number in range(outputs)])
    values = np.random.default_rng(0).normal(size=(CASES, outputs))
    labels = {"regression": values, "labels": [np.flatnonzero(row > 0).tolist() for row in values]}
    for number in range(1, 5):
        edit_batch(number, labels=lambda classes: labels.get(task, classes))


@pytest.mark.parametrize(
    ("task", "right"), [("classes", "cost.logreg"), ("labels", "cost.bce"), ("regression", "cost.sum2")]
)
def test_each_other_cost_is_refused_with_the_right_one(task, right, capsys):
    write_task(task)
    for cost in HEADS.keys() - {right}:
        write_net(f"{INPUTS} {FC.format(1 if (task, cost) == ('classes', 'cost.sum2') else 3)} {HEADS[cost]}", RATES)
        assert f"which {cost} does not fit; use {right}" in refusal(NEW_RUN, capsys)
    write_net(f"{INPUTS} {FC.format(3)} {HEADS[right]}", RATES)
    assert run(NEW_RUN).train_outputs


def test_two_classes_may_share_one_logistic_output():
    edit_meta(task="classes", label_names=["no", "yes"])
    for number in range(1, 5):
        edit_batch(number, labels=lambda labels: labels % 2)
    write_net(f"{INPUTS} {FC.format(1)} {BCE}", RATES)
    assert run(NEW_RUN).train_outputs


@pytest.mark.parametrize(
    ("head", "outputs", "shift", "advice"),
    [("cost.bce", 1, 0, "cost.logreg"), ("cost.bce", 1, -0.5, "cost.sum2"), ("cost.logreg", 3, 0.5, "cost.sum2")],
)
def test_without_a_stated_task_the_values_tell(head, outputs, shift, advice, capsys):
    for number in range(1, 5):
        edit_batch(number, labels=lambda labels: labels + shift)
    write_net(f"{INPUTS} {FC.format(outputs)} {HEADS[head]}", RATES)
    assert f"use {advice}" in refusal(NEW_RUN, capsys)


@pytest.mark.parametrize(
    ("task", "head", "advice"),
    [
        ("classes", "[cost] type=cost.logreg inputs=labels,out", "put a softmax"),
        ("classes", "neuron=logistic [cost] type=cost.logreg inputs=labels,out", "put a softmax"),
        ("labels", BCE.replace("logistic", "relu"), "neuron=logistic"),
        ("labels", f"{SOFTMAX} [cost] type=cost.bce inputs=labels,probs", "neuron=logistic in its place"),
    ],
)
def test_scores_are_not_taken_for_probabilities(task, head, advice, capsys):
    write_task(task)
    write_net(f"{INPUTS} {FC.format(3)} {head}", RATES)
    assert advice in refusal(NEW_RUN, capsys)


@pytest.mark.parametrize("neuron", ["logistic", "relu"])
def test_outputs_must_be_able_to_reach_scaled_targets(neuron, capsys):
    write_task("regression")
    write_net(f"{INPUTS} {FC.format(3)} neuron={neuron} {HEADS['cost.sum2']}", RATES)
    assert run(f"{NEW_RUN} --save-file unscaled").train_outputs
    edit_meta(target_mean=[1.0] * 3, target_std=[2.0] * 3)
    assert "is never negative" in refusal(NEW_RUN, capsys)


@pytest.mark.parametrize("mini", [1, 2])
def test_a_batch_norm_needs_three_values(mini, capsys):
    head = f"{HEAD.format('norm')} {COST}"
    write_net(f"{INPUTS} [fc] type=fc inputs=data outputs=4 [norm] type=batchnorm inputs=fc {head}", RATES)
    assert "'norm' has too few values" in refusal(f"{NEW_RUN} --mini {mini}", capsys)
    assert run(f"{NEW_RUN} --mini {mini} --set norm.frozenStats=1 --save-file frozen").train_outputs
    write_net(f"{INPUTS} [norm] type=batchnorm inputs=data channels=3 {head}", RATES)
    assert run(f"{NEW_RUN} --mini {mini}").train_outputs


MASK_NETS = {
    "convolution": (64, f"[out] type=conv inputs=data filters=1 filterSize=3 padding=1 initW=0.0001 {BCE}"),
    "coarse": (16, f"[out] type=conv inputs=data filters=1 filterSize=2 stride=2 initW=0.0001 {HEADS['cost.sum2']}"),
    "dense": (128, f"{FC.format(128)} {BCE}"),
}


def write_masks(name):
    outputs, layers = MASK_NETS[name]
    write_task("regression" if "sum2" in layers else "labels", outputs)
    write_net(f"{INPUTS} {layers}", RATES)


@pytest.mark.parametrize("name", MASK_NETS)
def test_nothing_may_move_an_image_from_under_its_mask(name, capsys):
    write_masks(name)
    for option in "--shift 1", "--flip on", "--flip alternate", "--resized-crop 0.5", "--cutmix 1", "--tta mirror":
        assert f"moved by {option.split()[0]}" in refusal(f"{NEW_RUN} {option}", capsys)
    assert "give --flip off" in refusal(f"{NEW_RUN} --inner-size 8", capsys)
    assert run(f"{NEW_RUN} --inner-size 8 --flip off --cutout 2 --mixup 1 --color-jitter 0.1").train_outputs


def test_a_mask_of_lower_resolution_is_known_by_its_size(capsys):
    for number in range(1, 5):
        edit_batch(number, data=lambda data: np.tile(data, (4, 1)))
    edit_meta(data_mean=np.zeros((768, 1), np.float32))
    write_task("labels", 64)
    write_net(f"{INPUTS} {FC.format(64)} {BCE}", RATES)
    assert "moved by --shift" in refusal(f"{NEW_RUN} --shift 1", capsys)


def test_a_subclass_is_refused_only_if_it_leaves_the_moving_to_its_base(capsys):
    write_masks("convolution")
    Path("own.py").write_text(
        "import numpy\nfrom providers import CIFARDataProvider\n"
        "class Leaning(CIFARDataProvider):\n    def get_next_batch(self): return super().get_next_batch()\n"
        "class Own(CIFARDataProvider):\n"
        "    def get_next_batch(self): return 1, 1, [numpy.ones((192, 9)), numpy.ones((64, 9))]\n"
    )
    assert "mirroring" in refusal(f"{NEW_RUN} --inner-size 8 --data-provider own.py:Leaning", capsys)
    assert run(f"{NEW_RUN} --inner-size 8 --data-provider own.py:Own").train_outputs


def test_a_providers_own_crops_are_refused_too(capsys):
    write_masks("dense")
    assert "random crops" in refusal(f"{NEW_RUN} --data-provider cifar-cropped --crop-border 1 --flip off", capsys)


@pytest.mark.parametrize("names", [["a", "b", "c"], [first + second for first in "abcdefgh" for second in "abcdefgh"]])
def test_labels_of_the_whole_image_allow_any_augmentation(names):
    write_task("labels", len(names), names)
    write_net(f"{INPUTS} {FC.format(len(names))} {BCE}", RATES)
    assert run(f"{NEW_RUN} --inner-size 8 --shift 1 --cutmix 1").train_outputs


@pytest.mark.parametrize("normalize", ["none", "data", "imagenet"])
def test_grey_images_in_three_channels_whiten_to_outputs_that_all_vary(normalize):
    for number in range(1, 5):
        edit_batch(number, data=lambda data: np.tile(data[:64], (3, 1)))
    white = "[white] type=conv inputs=data filters=24 filterSize=2 initWFunc=whiten()"
    norm = "[norm] type=batchnorm inputs=white keep=0 epsilon=1e-12"
    write_net(f"{INPUTS} {white} {norm} {HEAD.format('norm')} {COST}", f"{RATES} [white] epsW=0")
    variances = run(f"{NEW_RUN} --normalize {normalize} --precision fp32").layers["norm"]["variance"]
    assert 0.01 < variances.min() <= variances.max() < 2
