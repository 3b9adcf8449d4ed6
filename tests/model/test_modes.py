import re
from pathlib import Path

import numpy as np
import pytest

from gpumodel.plan import backward
from providers import load_pickle
from tests.helpers.running import (
    CASES,
    CONV,
    COST,
    HEAD,
    INPUTS,
    NEW_RUN,
    PLAIN_NET,
    RATES,
    make,
    refusal,
    run,
    saved,
    write_net,
)

TEST = "--load-file run --test-only --test-range 3"
CHECK = "--check-grads 1 --data-provider dummy-lr-27 --layer-def layers.cfg --layer-params params.cfg --seed 1"
SHARING_NET = f"""{INPUTS} [a] {CONV} inputs=data [b] {CONV} inputs=data,data weightSource=,a
    [both] type=concat inputs=a,b {HEAD.format("both")} {COST}"""


def features(layer, line=""):
    run(f"{TEST} --write-features {layer} --feature-path features {line}")
    return load_pickle("features/data_batch_3")["data"]


def test_features_are_the_layers_outputs_after_its_neuron(capsys):
    write_net(f"{INPUTS} [hidden] type=fc inputs=data outputs=5 neuron=relu {HEAD.format('hidden')} {COST}")
    run(f"{NEW_RUN} --precision fp32")
    run("--load-file run --write-features hidden --feature-path features")
    assert "Wrote feature file features/data_batch_4\n" in capsys.readouterr().out
    layer, batch = saved()["layers"]["hidden"], load_pickle("data/data_batch_4")
    written = load_pickle("features/data_batch_4")
    expected = np.maximum((batch["data"].T - 110.0) @ layer["weights"][0] + layer["biases"], 0)
    np.testing.assert_allclose(written["data"], expected, atol=1e-4)
    assert (written["data"].dtype, written["labels"].tolist()) == (np.float32, [batch["labels"]])
    assert load_pickle("features/batches.meta") == {"source_model": "run", "num_vis": 5, "batch_size": CASES}


@pytest.mark.parametrize(("provider", "views"), [("--inner-size 6", 9), ("--data-provider cifar-cropped", 10)])
def test_multiview_averages_probabilities_and_test_out_writes_them(provider, views):
    write_net(f"{PLAIN_NET} [size] type=cost.sum2 inputs=probs", f"{RATES} [logprob] topk=2")
    run(f"{NEW_RUN} --crop-border 1 {provider}")
    each_view = features("probs", "--multiview-test").reshape(views, CASES, 3)
    costs, cases = run(f"{TEST} --multiview-test 1 --logreg-name logprob --test-out preds").test_outputs[-1]

    probs, labels = each_view.mean(axis=0), np.array(load_pickle("data/data_batch_3")["labels"])
    cost = -np.log(probs[np.arange(CASES), labels]).sum()
    errors = [(probs.argmax(axis=1) != labels).sum(), (probs.argmin(axis=1) == labels).sum()]
    assert (costs["logprob"], cases) == (pytest.approx([cost, *errors], rel=1e-5), CASES)
    assert costs["size"] == pytest.approx([(each_view[-1] ** 2).sum()], rel=1e-5)
    written = load_pickle("preds/test_preds_3")
    np.testing.assert_allclose(written["data"], probs, rtol=1e-5)
    assert (written["data"].dtype, written["note"]) == (np.float32, "generated from run")


def test_averaged_costs_agree_with_the_engines_even_on_ties():
    write_net(PLAIN_NET.replace("initW=0.05", "initW=0"), f"{RATES} [logprob] topk=2")
    costs = run(f"{NEW_RUN} --test-only --test-range 3").test_outputs[-1][0]["logprob"]
    assert costs == pytest.approx([CASES * np.log(3), CASES * 2 / 3, CASES / 3])
    assert run(f"{NEW_RUN} --test-only --test-range 3 --test-out preds").test_outputs[-1][0]["logprob"] == (
        pytest.approx(costs)
    )


def test_multiview_tests_leave_training_as_it_is():
    plain = run(f"{NEW_RUN} --inner-size 6 --test-freq 1")
    viewed = run(f"{NEW_RUN} --inner-size 6 --test-freq 1 --multiview-test --save-file viewed")
    assert viewed.train_outputs == plain.train_outputs
    assert (viewed.test_outputs != plain.test_outputs, viewed.test_outputs[0][1]) == (True, 2 * CASES)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--write-features conv", "requires --feature-path"),
        ("--write-features cnov --feature-path features", "did you mean 'conv'?"),
        ("--write-features conv --feature-path data", "is an input of this command"),
        ("--write-features conv --feature-path layers.cfg", "Name a folder that you can write to"),
        ("--write-features conv --feature-path features --test-out preds", "need a run each"),
        ("--multiview-test 1", "serves one view"),
        ("--test-out preds --logreg-name probs", "'probs' is no cost.logreg layer"),
        ("--conv-to-local cnov", "did you mean 'conv'?"),
        ("--unshare-weights conv[1]", "count from 0 to 0"),
    ],
)
def test_mistaken_modes(line, message, capsys):
    assert message in refusal(f"{NEW_RUN} {line}", capsys)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "layers.cfg", "params.cfg"]


def test_a_mode_that_is_switched_off_excuses_nothing(capsys):
    assert "--train-range (Batches to train on) not supplied" in refusal(f"{CHECK} --check-grads 0", capsys)


@pytest.mark.parametrize("gpus", ["", "gpu=0,1"])
def test_gradient_check_passes_a_net_with_kinks_sharing_dropout_and_two_costs(gpus, capsys):
    conv = f"type=conv inputs=data channels=3 filters=2 filterSize=2 initW=0.3 {gpus}"
    write_net(
        f"""{INPUTS} [a] {conv} neuron=relu [b] {conv} weightSource=a neuron=tanh[1,1]
        [pool] type=pool inputs=a pool=max sizeX=2 stride=2 [drop] type=dropout inputs=pool
        [out] type=fc inputs=drop,b outputs=10 initW=0.3 gpu=0 [probs] type=softmax inputs=out {COST}
        [size] type=cost.sum2 inputs=out""",
        f"{RATES} [size] coeff=-0.3",
    )
    run(CHECK)
    log = capsys.readouterr().out
    assert re.findall(r"\(PASS\) (.*) GRADIENT CHECK", log) == [
        *("a weights[0]", "a biases", "b biases", "out weights[0]", "out weights[1]", "out biases")
    ]
    assert (log.endswith("ALL 6 TESTS PASSED\n"), Path("runs").exists()) == (True, False)


def test_gradient_check_passes_an_ordinary_net_with_tiny_weights_and_dead_windows(capsys):
    write_net(
        f"""{INPUTS} [conv] type=conv inputs=data channels=3 filters=2 filterSize=3 initW=0.0001 neuron=relu
        [pool] type=pool inputs=conv pool=max sizeX=3 stride=2 [norm] type=cmrnorm inputs=pool size=2
        [local] type=local inputs=norm filters=3 filterSize=2 padding=1 initW=0.01 neuron=relu
        [out] type=fc inputs=local outputs=10 initW=0.01 [probs] type=softmax inputs=out {COST}""",
        f"{RATES} [norm] scale=0.001 pow=0.75 [local] dropout=0.5",
    )
    run(f"{CHECK} --data-provider dummy-cn-192")
    assert capsys.readouterr().out.endswith("ALL 6 TESTS PASSED\n")


def test_a_wrong_gradient_fails_the_check_and_the_command(monkeypatch, capsys):
    fc = "[a] type=fc inputs=data outputs=2 initW=0.3 neuron=logistic"
    write_net(f"[data] type=data dataIdx=0 {fc} [cost] type=cost.sum2 inputs=a")
    monkeypatch.setitem(backward.RULES, "neuron", backward.RULES["noise"])
    assert "gradient check failed" in refusal(CHECK, capsys)


def test_conv_to_local_takes_the_borrowers_along_keeps_the_outputs_and_acts_once():
    write_net(SHARING_NET)
    run(NEW_RUN)
    expected = features("probs")
    np.testing.assert_allclose(features("probs", "--conv-to-local a --force-save"), expected, rtol=1e-4)
    layers = run("--load-file run --epochs 2").layers
    assert [(layers[name]["type"], layers[name]["weights"][0].shape) for name in "ab"] == [("local", (64 * 27, 4))] * 2
    np.testing.assert_array_equal(layers["b"]["weights"][1], layers["a"]["weights"][0])


def test_unsharing_one_matrix_spares_the_momentum_of_the_others():
    write_net(SHARING_NET)
    run(NEW_RUN)
    before, model = saved()["layers"]["b"], make("--load-file run --epochs 2 --unshare-weights b[1]")
    np.testing.assert_equal(model.layers["b"]["weights"], before["weights"])
    np.testing.assert_equal(model.layers["b"]["weightsInc"], [before["weightsInc"][0], np.zeros((27, 4))])
    assert before["weightsInc"][0].any()
    model.run()
    layers = saved()["layers"]
    assert not np.array_equal(layers["b"]["weights"][1], layers["a"]["weights"][0])
