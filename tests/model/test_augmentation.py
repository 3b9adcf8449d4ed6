"""Runs with augmentation, normalisation and test-time averaging."""

import numpy as np
import pytest

import gpumodel
from gpumodel import ConvNet
from gpumodel.errors import UserError
from providers import load_pickle
from tests.helpers.running import (
    CASES,
    HEAD,
    INPUTS,
    NEW_RUN,
    PLAIN_NET,
    RATES,
    assert_same_run,
    edit_batch,
    refusal,
    run,
    saved,
    write_net,
)
from tests.helpers.scripted_runs import stopped_after

UNMIXED = "--normalize data --flip alternate --shift 2 --shift-padding reflect --resized-crop 0.4 --cutout 3"
UNMIXED += " --color-jitter 0.3,0.3,0.3,0.1 --tta six"
EVERYTHING = f"{NEW_RUN} {UNMIXED} --mixup 0.4 --cutmix 1 --inner-size 6 --test-freq 3 --epochs 3"
FROZEN = "[DEFAULT] epsW=0 epsB=0 momW=0 momB=0 coeff=1"
LINEAR = f"{INPUTS} {HEAD.format('data')} [logprob] type=cost.logreg inputs=labels,probs"


class Hooked(ConvNet):
    def parse_batch_data(self, batch_data, train=True):
        assert all(isinstance(matrix, np.ndarray) for matrix in batch_data[2])
        return super().parse_batch_data(batch_data, train)


def stored(number):
    batch = load_pickle(f"data/data_batch_{number}")
    return batch["data"].T.reshape(-1, 3, 8, 8), np.array(batch["labels"])


def linear_scores(values):
    layer = saved()["layers"]["out"]
    return values.reshape(len(values), -1) @ layer["weights"][0].astype(float) + layer["biases"]


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


def test_resume_is_exact_and_needs_no_option_again(monkeypatch):
    run(f"{EVERYTHING} --save-file unbroken")
    stopped_after(2, EVERYTHING, monkeypatch)
    run("--load-file run --epochs 2")
    run(EVERYTHING)
    assert_same_run("run", "unbroken")


def test_a_script_that_sees_the_matrices_gets_the_same_run():
    plain, hooked = (
        run(f"{NEW_RUN} {UNMIXED} --precision fp32 --save-file {m.__name__}", m) for m in (ConvNet, Hooked)
    )
    for outputs in "train_outputs", "test_outputs":
        (expected, cases), (got, same_cases) = (getattr(model, outputs)[-1] for model in (plain, hooked))
        assert (got["logprob"], same_cases) == (pytest.approx(expected["logprob"], rel=1e-4), cases)
    with pytest.raises(UserError, match="--mixup and --cutmix give each case two labels"):
        run(f"{NEW_RUN} --mixup 1", Hooked)


def test_the_cost_of_mixed_cases_weighs_both_labels():
    write_net(LINEAR, FROZEN)
    model = run(f"{NEW_RUN} --normalize imagenet --mixup 1 --cutmix 1 --precision fp32")
    images, labels = model.train_data_provider.get_instance(
        "data", [1], dp_params=model.dp_params, type="cifar"
    ).get_next_device_batch()[2]
    logs = np.log(softmax(linear_scores(images.to_matrix().T)))
    own, other = (logs[np.arange(CASES), row.astype(int)] for row in labels.rows[:2])
    expected = -((1 - labels.rows[2]) * own + labels.rows[2] * other).sum()
    assert model.train_outputs[0][0]["logprob"][0] == pytest.approx(expected, rel=1e-5) != -own.sum()


def test_labels_that_are_amounts_are_mixed_as_numbers():
    layers = f"""{INPUTS} [out] type=fc inputs=data outputs=1 initW=0
        [miss] type=eltsum inputs=out,labels coeffs=1,-1 [cost] type=cost.sum2 inputs=miss"""
    write_net(layers, FROZEN)
    model = run(f"{NEW_RUN} --mixup 1")
    provider = model.train_data_provider.get_instance("data", [1], dp_params=model.dp_params, type="cifar")
    own, other, shares = provider.get_next_device_batch()[2][1].rows
    assert model.train_outputs[0][0]["cost"][0] == pytest.approx((((1 - shares) * own + shares * other) ** 2).sum())


@pytest.mark.parametrize("tta", ["off", "mirror", "six"])
def test_tests_and_predictions_average_the_scores_of_normalised_views(tta):
    write_net(LINEAR)
    trained = run(f"{NEW_RUN} --test-range 3 --normalize 0.4,0.5,0.6/0.2,0.3,0.4 --tta {tta} --precision fp32")
    images, labels = stored(3)
    values = (images / 255 - np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) / np.reshape([0.2, 0.3, 0.4], (3, 1, 1))
    wide = np.pad(values, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    both_ways = [
        (linear_scores(x) + linear_scores(x[..., ::-1])) / 2 for x in (values, wide[..., :8, :8], wide[..., 2:, 2:])
    ]
    scores = {"off": linear_scores(values), "mirror": both_ways[0], "six": both_ways[0] / 2 + sum(both_ways[1:]) / 4}
    probs = softmax(scores[tta])
    expected = [-np.log(probs[np.arange(CASES), labels]).sum(), (probs.argmax(axis=1) != labels).sum()]

    for model in trained, run("-f run --test-only"), run("-f run --test-only --test-out out"):
        costs, cases = model.test_outputs[-1]
        assert (costs["logprob"][:2], cases) == (pytest.approx(expected, rel=1e-5), CASES)
    np.testing.assert_allclose(load_pickle("out/test_preds_3")["data"], probs, atol=1e-5)
    run("-f run --write-features out --feature-path features")
    np.testing.assert_allclose(load_pickle("features/data_batch_3")["data"], scores["off"], atol=1e-5)

    model, x = gpumodel.load("run", device="cpu"), images.transpose(0, 2, 3, 1)
    np.testing.assert_allclose(model.predict(x).values, probs, atol=1e-5)
    np.testing.assert_allclose(model.predict(x, tta="mirror").values, softmax(scores["mirror"]), atol=1e-5)
    np.testing.assert_allclose(model.features(x, "out"), scores["off"], atol=1e-5)


def test_other_costs_report_the_plain_view_and_multiview_displaces_a_stored_tta():
    write_net(f"{PLAIN_NET} [size] type=cost.sum2 inputs=out")
    run(f"{NEW_RUN} --inner-size 6 --tta six")
    six, off, nine = (run(f"-f run --test-only {x}").test_outputs[-1] for x in ("", "--tta off", "--multiview-test"))
    assert six[0]["size"] == off[0]["size"] != nine[0]["size"] and six[1] == off[1] == nine[1] == 2 * CASES


def test_averaged_costs_count_class_weights_as_the_engine_does():
    write_net(params=f"{RATES} [logprob] classWeights=0,1,5 smoothing=0.2")
    expected = run(f"{NEW_RUN} --test-range 3 --precision fp32").test_outputs[-1][0]["logprob"]
    assert run("-f run --test-only --test-out out").test_outputs[-1][0]["logprob"] == pytest.approx(expected, rel=1e-5)


def test_measured_numbers_are_the_training_datas_and_are_handed_on():
    edit_batch(3, data=lambda data: data // 2)
    run(f"{NEW_RUN} --normalize data")
    images, numbers = stored(1)[0], saved()["preprocessing"]["normalisation"]
    assert numbers == {name: pytest.approx(getattr(images, name)(axis=(0, 2, 3))) for name in ("mean", "std")}
    edit_batch(1, data=lambda data: data // 2)
    assert run("-f run --epochs 2").preprocessing["normalisation"] == numbers
    assert run(f"{NEW_RUN} --save-file tuned --init-from run").preprocessing["normalisation"] == numbers
    assert run("-f tuned --test-only").preprocessing["normalisation"] == numbers
    assert "normalisation" not in run(f"{NEW_RUN} --save-file plain --init-from run --normalize none").preprocessing


def test_gradients_are_checked_without_mixing():
    run(f"{NEW_RUN} --check-grads --normalize data --mixup 1 --shift 1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--flip yes", "'yes' is not one of auto, on, off, alternate"),
        ("--shift -1", "at least 0"),
        ("--shift 8", "--shift 8 doesn't fit images of 8x8. Use at most 7."),
        ("--shift 1 --shift-padding wrap", "not one of zeros, reflect"),
        ("--cutout 7 --inner-size 6", "--cutout 7 doesn't fit images of 6x6. Use at most 6."),
        ("--resized-crop 8", "at most 1"),
        ("--mixup inf", "at most 1000"),
        ("--cutmix -0.5", "at least 0"),
        *(
            (f"--color-jitter {text}", f"--color-jitter {text}: give")
            for text in ("2", "0,0,0,0.6", "0,0,0,0,0", "0,-1")
        ),
        *((f"--normalize {text}", "is not data, imagenet or none") for text in ("cifar", "0.5", "1,1/1", "1/1/1")),
        *((f"--normalize {text}", "for pixels of 0 to 1") for text in ("120/60", "0.5/0", "nan/1")),
        ("--normalize 0.5,0.5/0.2,0.2", "is for 2 channels, but the images have 3"),
        ("--tta ten", "not one of off, mirror, six"),
        ("--tta six --multiview-test --inner-size 6", "Give one of them"),
        ("--data-provider dummy-cn-192 --shift 1", "The augmentation is applied by the built-in image providers"),
        ("--data-provider dummy-cn-192 --normalize imagenet", "--normalize none"),
        ("--data-provider dummy-cn-192 --tta mirror", "--tta is applied by the built-in image providers"),
    ],
)
def test_bad_options(line, message, capsys, tmp_path):
    write_net(LINEAR.replace("outputs=3", "outputs=10") if "dummy" in line else LINEAR)
    assert message in refusal(f"{NEW_RUN} {line}", capsys)
    assert not (tmp_path / "run").exists()


def test_the_normalisation_of_a_run_is_fixed(capsys):
    run(NEW_RUN)
    assert "cannot be changed" in refusal("-f run --normalize data", capsys)


def test_a_subclass_that_serves_its_own_matrices_is_refused(tmp_path, capsys):
    (tmp_path / "own.py").write_text(
        "from providers import CIFARDataProvider\n"
        "class Own(CIFARDataProvider):\n"
        "    def get_next_batch(self):\n"
        "        self.data_dic[0]['data'] *= 1\n"
        "        return super().get_next_batch()\n"
    )
    assert "this batch of Own" in refusal(f"{NEW_RUN} --data-provider own.py:Own --cutout 2", capsys)


def test_arrays_take_the_options():
    images, labels = stored(1)
    x, settings = images.transpose(0, 2, 3, 1), {"epochs": 30, "minibatch": 10, "device": "cpu", "threads": 1}
    net = "\n".join(LINEAR.split()), "[DEFAULT]\nepsW=0.003\nepsB=0.003\nmomW=0.9\nmomB=0.9\ncoeff=1"
    options = {"normalize": "data", "flip": "on", "shift": 3, "cutmix": 1, "color_jitter": 0.1, "tta": "six"}
    model = gpumodel.train(x, labels, *net, options=options, **settings)
    unseen, truth = stored(2)
    assert (model.predict(unseen.transpose(0, 2, 3, 1)).classes == truth).mean() > 0.9

    vectors = x.mean(axis=(1, 2))
    model = gpumodel.train(vectors, labels, *net, options={"normalize": "data", "mixup": 0.4}, **settings)
    assert (model.predict(unseen.mean(axis=(2, 3))).classes == truth).mean() > 0.9
    for option in {"cutout": 1}, {"tta": "mirror"}:
        with pytest.raises(UserError, match="are vectors"):
            gpumodel.train(vectors, labels, *net, test=(unseen.mean(axis=(2, 3)), truth), options=option, **settings)
    with pytest.raises(UserError, match="tta='all' is not one of off, mirror, six"):
        model.predict(vectors, tta="all")
