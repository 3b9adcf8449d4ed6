import re
import weakref
from pathlib import Path

import numpy as np
import pytest

from gpumodel import example
from gpumodel.checkpoint import checkpoint_files
from gpumodel.driver import NonFiniteError
from gpumodel.model import ConvNet
from gpumodel.model.options import settle_test_frequency
from gpumodel.model.report import mean_magnitude
from providers import load_pickle
from tests.helpers.running import COST, HEAD, INPUTS, NEW_RUN, PLAIN_NET, RATES, make, run, saved, write_net


def test_it_learns_and_logs_as_cuda_convnet_did(capsys):
    run(f"{NEW_RUN} --epochs 8 --test-freq 16 --test-one 0")
    log, state = capsys.readouterr().out, saved()
    (_, errors), cases = state["test_outputs"][-1][0]["logprob"], state["test_outputs"][-1][1]
    assert (cases, errors < 15) == (100, True)
    assert len(re.findall(r"^\d\.\d \(\d+\.\d\d%\)\.\.\. logprob:  \d\.\d{6}, \d\.\d{6}", log, re.MULTILINE)) == 16
    assert "Initialized convolutional layer 'conv', producing 8x8 4-channel output\n" in log

    conv = state["layers"]["conv"]
    size, step = (np.abs(conv[key][0]).mean() for key in ("weights", "weightsInc"))
    shown = re.search(r"Layer 'conv' weights\[0\]: (\S+) \[(\S+)\] \[(\S+)\]\nLayer 'conv' biases: \S+ \[\S+\]\n", log)
    np.testing.assert_allclose(list(map(float, shown.groups())), [size, step, step / size], rtol=1e-5)
    assert (conv["weights"][0].shape, conv["biases"].shape, conv["biasesInc"].shape) == ((27, 4), (4, 1), (4, 1))
    assert (state["class_names"], state["preprocessing"]["crop_shape"]) == (["red", "green", "blue"], [3, 8, 8])


def test_mean_magnitude_of_a_matrix_of_many_pieces():
    matrix = np.asfortranarray(np.random.default_rng(0).standard_normal((700, 301), np.float32))
    assert mean_magnitude(matrix) == pytest.approx(np.abs(matrix).mean(dtype=np.float64), rel=1e-6)


def test_the_example_serves_only_when_no_net_or_data_is_named(capsys):
    model = make("--train-range 1-5 --test-range 6 --epochs 3")
    assert "built-in example" in capsys.readouterr().out
    assert (model.data_path, model.num_epochs) == (example.DEFAULTS["data_path"], 3)
    run(NEW_RUN)
    resumed = make("--train-range 1-2 --test-range 3-4 --save-file run")
    assert (resumed.data_path, resumed.minibatch_size) == ("data", 8)
    assert "example" not in capsys.readouterr().out


def test_each_epoch_and_batch_has_its_own_order_of_cases():
    def order(line, epoch, batchnum):
        model = make(f"{NEW_RUN} {line}")
        model.epoch, model.batchnum = epoch, batchnum
        return tuple(model.get_case_order(50))

    orders = {order("", 1, 1), order("", 1, 1), order("", 2, 1), order("", 1, 2), order("--seed 6", 1, 1)}
    assert (len(orders), {tuple(sorted(cases)) for cases in orders}) == (4, {order("--shuffle 0", 3, 2)})
    assert run(NEW_RUN).train_outputs != run(f"{NEW_RUN} --save-file other --shuffle 0").train_outputs


@pytest.mark.parametrize(
    ("gpu", "line", "offset"), [("", "", 0), ("gpu=0", "", 1), ("", "--inner-size 8", 1), ("", "--scalar-mean -1", 1)]
)
def test_the_two_meanings_of_cifar(gpu, line, offset):
    write_net(f"{PLAIN_NET} {gpu}")
    pixels = load_pickle("data/data_batch_3")["data"]
    run(f"{NEW_RUN} {line}")
    Path("layers.cfg").unlink()
    resumed = make("--load-file run --test-only")
    np.testing.assert_array_equal(resumed.get_next_batch(train=False)[2][0], pixels - 110.0 + offset)


def test_a_new_run_tests_each_epoch_and_a_resumed_one_keeps_its_pace():
    untold = NEW_RUN.replace("--test-freq 50", "")
    assert run(f"{untold} --epochs 3").run_progress.tested_after[:3] == [2, 4, 6]
    assert make("--load-file run --train-range 1").testing_freq == 2
    run(f"{NEW_RUN} --save-file told")
    assert make("--load-file told").testing_freq == 50
    assert [settle_test_frequency(ConvNet.get_options_parser(), dialect, 100) for dialect in (1, 2)] == [50, 57]


def test_bf16_is_used_logged_and_kept(capsys):
    exact = run(f"{NEW_RUN} --save-file exact --precision fp32").train_outputs[0][0]["logprob"][0]
    rounded = run(f"{NEW_RUN} --precision bf16").train_outputs[0][0]["logprob"][0]
    assert 0 < abs(rounded - exact) < 0.05 * exact
    capsys.readouterr()
    run("--load-file run --test-only")
    assert re.search(r"Running on the CPU \(1 thread, \w+\) in bf16, as --precision asks", capsys.readouterr().out)


def test_several_gpus_get_one_note_and_old_options_are_taken(capsys):
    run(f"{NEW_RUN} --gpu 0,1 --num-gpus 2 --conserve-mem 1 --zip-save 1 --max-filesize 10 --crop-border 2")
    assert capsys.readouterr().out.count("--gpu names 2 GPUs") == 1


def test_profile_lists_the_operations(capsys):
    run(f"{NEW_RUN} --profile")
    training, testing = capsys.readouterr().out.split("Profile of ")[1:]
    assert "conv_grad_weights" in training and "conv_grad_weights" not in testing
    assert "cost" in testing and "of limit" in testing


def test_no_host_copy_of_the_weights_outlives_the_start_of_a_batch():
    run(NEW_RUN)
    for model in make(f"{NEW_RUN} --save-file new"), make("--load-file run --epochs 2"):
        for _ in range(2):
            arrays = [weakref.ref(model.layers["out"][key][0]) for key in ("weights", "weightsInc")]
            model.start_batch(model.load_batch(train=True))
            assert [array() for array in arrays] == [None, None]
            model.finish_batch()


def test_divergence_names_the_batch_and_layer_and_keeps_the_last_checkpoint():
    run(NEW_RUN)
    write_net(params=f"{RATES} [conv] epsW=0 epsB=0 [out] epsW=1e36")
    with pytest.raises(NonFiniteError, match=r"batch 2\.1 is NaN.*layer affected is 'out'.*checkpoint is run/1\.2"):
        run("--load-file run --epochs 2")
    assert saved()["epoch"] == 1


def test_a_nan_in_the_outputs_is_traced_to_its_layer():
    write_net(f"{INPUTS} [root] type=neuron neuron=sqrt inputs=data {HEAD.format('root')} {COST}")
    with pytest.raises(NonFiniteError, match=r"batch 1\.1 is NaN.*layer affected is 'root'"):
        run(NEW_RUN)
    assert not checkpoint_files(Path("run"))
