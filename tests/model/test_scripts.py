"""Subclasses as cuda-convnet's users write them."""

import pickle
import random

import numpy as np
import pytest

import providers
from convnet import ConvNet, Driver
from gpumodel import ModelStateException, options
from providers import DataProvider, DataProviderException, LabeledMemoryDataProvider, PixelBatch, load_pickle
from tests.helpers.batch_folders import decoded, encode
from tests.helpers.running import CASES, NEW_RUN, assert_same_run, make, run, saved

CROPPED = f"{NEW_RUN} --inner-size 6 --precision fp32"


def negated(batch):
    images = batch[2][0]
    assert (type(images), images.dtype) == (np.ndarray, np.float32)
    images *= -1
    return batch


class Parses(ConvNet):
    def parse_batch_data(self, batch_data, train=True):
        return ConvNet.parse_batch_data(self, negated(batch_data), train)


class Fetches(ConvNet):
    def get_next_batch(self, train=True):
        return negated(ConvNet.get_next_batch(self, train))


class StartsAsVersion1(ConvNet):
    def start_batch(self, batch_data, train=True):
        self.libmodel.startBatch(negated(batch_data)[2], not train)


class NegatingDriver(Driver):
    def on_start_batch(self, batch_data, train):
        self.convnet.libmodel.startBatch(negated(batch_data)[2], self.convnet.get_progress(), not train)


class HasOwnDriver(ConvNet):
    def set_driver(self):
        self.driver = NegatingDriver(self)


class NegatesWeights(ConvNet):
    def init_model_state(self):
        ConvNet.init_model_state(self)
        self.model_state["layers"]["conv"]["weights"][0] *= -1


@pytest.mark.parametrize("script", [Parses, Fetches, StartsAsVersion1, HasOwnDriver])
def test_hooks_get_float_matrices_and_their_edits_count(script):
    expected, edited = run(f"{CROPPED} --save-file other", NegatesWeights), run(CROPPED, script)
    assert isinstance(expected.session.last_batch[0], PixelBatch)
    for history in "train_outputs", "test_outputs":
        assert getattr(edited, history)[-1][0]["logprob"] == pytest.approx(getattr(expected, history)[-1][0]["logprob"])


def test_a_script_may_sync_through_libmodel():
    class Syncs(ConvNet):
        def sync_with_host(self):
            self.libmodel.syncWithHost()

    run(NEW_RUN, Syncs)
    run(f"{NEW_RUN} --save-file plain")
    np.testing.assert_equal(saved(), saved("plain"))


def test_a_hook_may_read_the_weights_while_a_batch_runs():
    seen = []

    class Peeks(ConvNet):
        def parse_batch_data(self, batch_data, train=True):
            seen.append(self.layers[self.get_layer_idx("out", check_type="fc")]["weights"][0].copy())
            return batch_data

    model = run(CROPPED, Peeks)
    assert model.train_outputs == run(f"{CROPPED} --save-file other").train_outputs
    assert len({weights.tobytes() for weights in seen}) == 3
    np.testing.assert_equal(pickle.loads(pickle.dumps(model.layers_dic["out"])), saved()["layers"]["out"])
    with pytest.raises(ModelStateException, match="type fc, not conv"):
        model.get_layer_idx("out", check_type="conv")
    with pytest.raises(TypeError, match="init_model_state"):
        model.layers["out"]["biases"] = 0


def test_a_scripts_own_options_may_take_the_names_of_ours():
    class Script(ConvNet):
        @classmethod
        def get_options_parser(cls):
            op = ConvNet.get_options_parser()
            op.add_option("seed", "seed", options.IntegerOptionParser, "Mine", default=-1)
            op.add_option("shuffle", "shuffle_batches", options.StringOptionParser, "Mine", default="")
            op.add_option("precision", "precision", options.FloatOptionParser, "Mine", default=0.5)
            op.add_option("loaders", "profile", options.IntegerOptionParser, "Mine", default=3)
            op.delete_option("color_noise")
            return op

    model = run(f"{NEW_RUN} --shuffle often --gpumodel-shuffle 0", Script)
    assert (model.seed, model.shuffle_batches, model.precision, model.profile) == (5, "often", 0.5, 3)
    assert model.train_outputs == run(f"{NEW_RUN} --save-file other --shuffle 0").train_outputs
    assert run("--load-file run --epochs 2", Script).train_outputs == run("--load-file other --epochs 2").train_outputs


def test_weights_refuse_edits_that_the_device_would_not_see():
    layer = make(NEW_RUN).layers["out"]
    for array in layer["weights"][0], layer["biasesInc"]:
        with pytest.raises(ValueError, match="read-only"):
            array *= 2


class Noisy(LabeledMemoryDataProvider):
    """Edits `data_dic`, serves one float64 buffer again and again, and draws from the global generators."""

    def __init__(self, data_dir, batch_range, init_epoch, init_batchnum, dp_params, test):
        LabeledMemoryDataProvider.__init__(self, data_dir, batch_range, init_epoch, init_batchnum, dp_params, test)
        for batch in self.data_dic:
            batch["data"] = batch["data"] - self.batch_meta["data_mean"]
            batch["labels"] = batch["labels"].reshape(1, -1)
        self.buffer = np.zeros((192, CASES))

    def get_next_batch(self):
        epoch, batchnum, batch = LabeledMemoryDataProvider.get_next_batch(self)
        self.buffer[:] = batch["data"] + self.dp_params["noise"] * random.random() * np.random.randn(192, CASES)
        return epoch, batchnum, [self.buffer, batch["labels"]]

    def get_data_dims(self, idx=0):
        return 192 if idx == 0 else 1


class Registers(ConvNet):
    def __init__(self, op, load_dic):
        ConvNet.__init__(self, op, load_dic, dp_params={"noise": op.get_value("noise")})

    @classmethod
    def get_options_parser(cls):
        op = ConvNet.get_options_parser()
        op.add_option("noise", "noise", options.FloatOptionParser, "Noise", default=0.0)
        DataProvider.register_data_provider("noisy", "Noisy images", Noisy)
        return op


def test_a_script_with_its_own_provider_resumes_exactly(monkeypatch):
    for registry in providers.dp_types, providers.dp_classes:
        monkeypatch.setitem(registry, "noisy", None)  # so that it is removed afterwards
    line = f"{NEW_RUN} --data-provider noisy --set conv.channels=3"
    noisy = run(f"{line} --noise 20 --epochs 3 --save-file whole", Registers)
    run(f"{line} --noise 20", Registers)
    run("-f run --epochs 3", Registers)
    assert_same_run("run", "whole")
    quiet, stock = run(f"{line} --save-file quiet", Registers), run(f"{NEW_RUN} --save-file stock --precision fp32")
    assert quiet.train_outputs == stock.train_outputs != noisy.train_outputs[:2]
    with pytest.raises(DataProviderException, match="derive its class"):
        DataProvider.register_data_provider("noisy", "No provider", dict)


def test_feature_and_multiview_calls_of_both_versions():
    model = make(f"{CROPPED} --test-only --multiview-test --logreg-name logprob")
    library, data = model.libmodel, model.get_next_batch(train=False)[2]
    new, old, averaged = np.zeros((9 * CASES, 3), "f"), np.zeros((9 * CASES, 3), "f"), np.zeros((CASES, 3), "f")

    def finished(call, *arguments):
        call(*arguments)
        return library.finishBatch()

    assert finished(library.startFeatureWriter, data, [new], ["probs"]) == finished(
        library.startFeatureWriter, [*data, old], model.get_layer_idx("probs")
    )
    assert finished(library.startMultiviewTest, data, 9, averaged, "logprob") == finished(
        library.startMultiviewTest, data, 9, model.logreg_idx
    )
    np.testing.assert_array_equal(new, old)
    np.testing.assert_allclose(averaged, new.reshape(9, CASES, 3).mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(averaged.sum(axis=1), 1, rtol=1e-5)
    with pytest.raises(ModelStateException, match="No batch is under way"):
        library.finishBatch()


def test_decode_jpeg():
    jpeg = encode(load_pickle("data/data_batch_1")["data"][:, 0].reshape(8, 8, 3))
    image, decode = decoded(jpeg), make(NEW_RUN).libmodel.decodeJpeg
    target = np.zeros((20, 3 * 36), np.float32)
    crops = target.reshape(-1, 3, 6, 6)

    decode([jpeg], target, 8, 6, True, False)
    np.testing.assert_array_equal(crops[0], image[:, 1:7, 1:7])
    decode([jpeg, jpeg], target, 8, 6, True, True)
    np.testing.assert_array_equal(crops[[3, 13]], [image[:, :6, 2:], image[:, :6, :1:-1]])
    decode([jpeg] * 20, target, 8, 6, False, False)
    windows = [image[:, y : y + 6, x : x + 6] for y in range(3) for x in range(3)]
    candidates = [window[:, :, ::step].tolist() for step in (1, -1) for window in windows]
    chosen = {candidates.index(crop.tolist()) for crop in crops}
    assert (len(chosen) > 4, min(chosen) < 9 <= max(chosen)) == (True, True)
