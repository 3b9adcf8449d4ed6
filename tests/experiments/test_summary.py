from pathlib import Path

import pytest

from gpumodel.engine import device
from gpumodel.experiments.summary import LayerCounts, Summary
from gpumodel.plan import Target
from tests.helpers.running import FILES, PLAIN_NET, RATES, write_net
from tests.helpers.trainings import training_net
from tests.helpers.verbs import TRAINING, printed, refusal, verb

LAYER_FILES = "--layer-def layers.cfg --layer-params params.cfg"


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.split("\n\n")[0].splitlines()}


def test_data_a_stated_shape_and_a_checkpoint_give_the_same_without_a_device(capsys, monkeypatch):
    verb(f"train {TRAINING} --epochs 1 --precision fp32 --save-file run")
    monkeypatch.delattr(device, "load_library")
    text = printed(f"summary {FILES} --mini 8", capsys)
    assert printed(f"summary {LAYER_FILES} --input-shape 3x8x8 --mini 8", capsys) == text
    assert printed("summary run", capsys) == text
    assert rows(text)["conv"] == ["conv", "data", "4x8x8", "112", "13,824", "896", "B", "8.0", "KiB"]
    assert rows(text)["out"] == ["fc", "conv_neuron", "3", "771", "1,536", "6.0", "KiB", "96", "B"]
    # Training takes three products for each layer, but none for the data's gradient.
    assert f"Parameters: 883\nFLOPs for each case: 15,360 forward, {2 * 13_824 + 3 * 1_536:,} in training" in text


def test_a_shared_matrix_is_counted_once_and_computed_twice():
    summary = Summary(training_net("shared-conv-v1"), {}, Target(), minibatch=2)
    assert summary.layers["a"] == LayerCounts(81 + 3, 0, 2 * 81 * 16, 4 * (3 * 81 + 2 * 3), 2 * 48 * 4)
    assert summary.layers["b"] == LayerCounts(3, 0, 2 * 81 * 16, 4 * 2 * 3, 2 * 48 * 4)
    assert "Layer 'b' shares weights that are counted under 'a'" in str(summary)


def test_memory_grows_with_the_minibatch_and_shrinks_in_bf16():
    def work(precision, minibatch):
        summary = Summary(training_net("batchnorm"), {}, Target("cuda", precision), minibatch)
        return summary.memory(summary.training)

    assert work("f32", 2048) == pytest.approx(2 * work("f32", 1024), rel=0.02)
    assert work("bf16", 2048) == pytest.approx(work("f32", 1024), rel=0.2)


def test_every_cost_is_reported(capsys):
    extra = "[side] type=fc inputs=targets outputs=2 [fit] type=cost.sum2 inputs=side"
    write_net(f"{PLAIN_NET} [targets] type=data dataIdx=2 {extra}", f"{RATES} [fit] coeff=0")
    text = printed(f"summary {LAYER_FILES} --input-shape 3x8x8,1,5", capsys)
    assert rows(text)["side"][:5] == ["fc", "targets", "2", "12", "20"]
    assert text.splitlines()[-2:] == [
        "Cost 'logprob': cost.logreg of labels, probs; coeff 1",
        "Cost 'fit': cost.sum2 of side; coeff 0; only reported",
    ]


def test_pruned_weights_and_the_ops_that_hold_them(capsys):
    verb(f"train {TRAINING} --epochs 1 --save-file run")
    verb("prune run --sparsity 0.5 --layers out --out cut")
    text = printed("summary cut --ops", capsys)
    assert "Parameters: 883, of which 384 (43.5%) are pruned" in text
    assert [line.split()[:2] for line in text.splitlines() if line.endswith("product")] == [["combine", "out"]]
    assert "update" not in printed("summary cut --ops test", capsys)
    assert "has its own input shape" in refusal("summary cut --input-shape 3x8x8", capsys)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (LAYER_FILES, "Give --data-path DIR, or --input-shape"),
        (f"{LAYER_FILES} --input-shape 8x8", "channels x height x width"),
        (f"{LAYER_FILES} --input-shape 3x0x8", "is no shape"),
        (f"{LAYER_FILES} --input-shape 3x999999x999999", "the limit is"),
        (f"{LAYER_FILES} --data-path nowhere", "nowhere"),
        ("layers.cfg", "layers.cfg"),
    ],
)
def test_refusals(words, message, capsys):
    assert message in refusal(f"summary {words}", capsys)


def test_a_provider_may_read_the_options_through_the_model(capsys):
    Path("own.py").write_text(
        "from providers import CIFARDataProvider\n"
        "class Own(CIFARDataProvider):\n"
        "    def get_data_dims(self, idx=0):\n"
        "        return self.dp_params['convnet'].minibatch_size if idx == 2 else super().get_data_dims(idx)\n"
    )
    write_net(f"{PLAIN_NET} [extra] type=data dataIdx=2 [fit] type=cost.sum2 inputs=extra")
    assert rows(printed(f"summary {FILES} --data-provider own.py:Own --mini 7", capsys))["extra"][1] == "7"
