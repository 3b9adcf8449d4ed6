"""`gpumodel import model.onnx`: its options, our own exports, fine-tuning, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.interop.onnx_import import windows
from tests.helpers.photos import CLASSES as PHOTO_CLASSES
from tests.helpers.photos import command, train, write_photos, write_rows
from tests.helpers.running import COST, DEVICE, HEAD, INPUTS, NEW_RUN, run, write_data, write_net
from tests.interop.onnx_models import CLASSES, Graph, imported, onnx, refusal, sections, softmax


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def small(sides=(3, 8, 8), outputs=CLASSES, **options):
    g = Graph(sides, **options)
    x = g.Relu(g.conv(g.Cast("x", to=onnx.TensorProto.FLOAT), channels=sides[0], name="/stem/stem.0/Conv"))
    return g, g.dense(g.Flatten(g.GlobalAveragePool(x)), outputs)


def save_small(**options):
    g, scores = small(**options)
    g.save(scores)
    return g, scores


def last(images):
    return images.transpose(0, 2, 3, 1)


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "LogSoftmax", "Sigmoid"])
def test_it_predicts_probabilities_whatever_the_model_ends_in(ending):
    g, scores = small()
    g.save(getattr(g, ending)(scores))
    model, images = imported(), g.images()
    expected = 1 / (1 + np.exp(-g.run(scores, images))) if ending == "Sigmoid" else softmax(g.run(scores, images))
    np.testing.assert_allclose(model.predict(last(images)).values, expected, atol=1e-6)
    assert model.task == ("labels" if ending == "Sigmoid" else "classes")
    assert list(model.net.trainable) == ["stem.0", "fc"] and model.layer_names[-3:] == ["fc", "probs", "logprob"]


def test_one_output_tells_two_named_classes_apart():
    g, scores = small(outputs=1)
    g.save(chance := g.Sigmoid(scores))
    Path("names.txt").write_text("\ufeff=cat\r\n[dog], 100%\r\n")
    prediction = imported("--classes", "names.txt").predict(last(images := g.images()))
    assert prediction.names == ["=cat", "[dog], 100%"]
    np.testing.assert_allclose(prediction.values[:, 1:], g.run(chance, images), atol=1e-6)


@pytest.mark.parametrize(
    ("how", "mean", "std", "dtype"),
    [
        ("imagenet", 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225]), np.float32),
        ("0.5/0.5", 127.5, 127.5, np.float32),
        ("none", 0, 1, np.uint8),
    ],
)
def test_with_a_normalisation_it_reads_photos(how, mean, std, dtype):
    g, scores = save_small(dtype=dtype)
    photo = Image.fromarray(g.random.integers(256, size=(20, 20, 3), dtype=np.uint8))
    photo.save("photo.png")
    model = imported("--normalize", how, "--resize", "10", "--filter", "bilinear")
    [(_, prediction)] = model.predict_files("photo.png")
    pixels = np.array(photo.resize((10, 10), Image.Resampling.BILINEAR))[1:9, 1:9]
    images = ((pixels - mean) / std).transpose(2, 0, 1)[None].astype(dtype)
    np.testing.assert_allclose(prediction.values, softmax(g.run(scores, images)), atol=1e-4)


def test_open_axes_take_a_size_and_another_output_can_be_chosen(capsys):
    g, scores = small((3, "height", "width"))
    g.save(g.ArgMax(scores), scores)
    assert "ArgMax" in refusal(capsys)
    assert "--size 224" in refusal(capsys, "--output", scores)
    assert imported("--output", scores, "--size", "6x7").input_shape == (6, 7, 3)


def test_it_is_fine_tuned_on_images_of_another_size():
    save_small(sides=(3, 12, 12))
    source = imported("--normalize", "imagenet")
    write_data()
    files = "--layer-def net/layers.cfg --layer-params net/params.cfg --set fc.outputs=3"
    run(
        f"--init-from net {files} --data-path data --train-range 1-3 --test-range 4 --epochs 5 --mini 8 --save-file run"
    )
    tuned = gpumodel.load("run", device="cpu")
    assert 0 < np.abs(tuned.weights("stem.0") - source.weights("stem.0")).max() < 0.02
    costs = tuned.history.train["logprob"][:, 0]
    assert costs[-3:].mean() < costs[:3].mean()


def test_names_cannot_write_into_the_layer_files():
    g = Graph()
    names = ["a]\ninitWFunc=os.system(x)\n[b", "@conv", "*", "x,y", "DEFAULT", "probs", "fc", "%(type)s", "é" * 999]
    x = "x"
    for name in names:
        x = g.Conv(x, g.constant(g.normal(4, 4, 1, 1), f"{name}.weight"))
    g.save(g.classify(x))
    assert len(imported().net.trainable) == len(names) + 1
    assert sections() == ["conv filters=4 filterSize=1 useBias=false"] * len(names)


def test_weights_in_a_file_of_their_own_are_read_only_from_the_models_folder(capsys):
    g, scores = small()
    Path("outside").mkdir()
    onnx.save(g.model(scores), "outside/m.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    model = onnx.load("outside/m.onnx", load_external_data=False)
    Path("inside").mkdir()
    Path("inside/link").symlink_to(Path("outside/w.data").absolute())
    Path("inside/short").write_bytes(b"1234")
    Path("inside/w.data").write_bytes(Path("outside/w.data").read_bytes())

    def point_to(location):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        Path("model.onnx").write_bytes(model.SerializeToString())

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("inside")
        for location in "../outside/w.data", str(Path("../outside/w.data").resolve()), "link":
            point_to(location)
            assert "leads out of its folder" in refusal(capsys)
        for location, problem in {"gone": "which is missing", "short": "past the end"}.items():
            point_to(location)
            assert problem in refusal(capsys)
        point_to("w.data")
        images = g.images()
        np.testing.assert_allclose(imported().features(last(images), "fc"), g.run(scores, images), atol=1e-5)


def test_keras_gelu_has_an_operator_that_onnx_lacks():
    def build(complement):
        g = Graph()
        x = g.conv("x")
        y = g.Mul(g.Mul(x, 0.5), complement(g, g.Mul(x, -(0.5**0.5))))
        return g, g.Gemm(g.Flatten(y), g.normal(CLASSES, 224), transB=1)

    g, scores = build(lambda g, x: g.Erfc(x))
    g.save(scores)
    g, scores = build(lambda g, x: g.Sub(1.0, g.Erf(x)))
    images = g.images()
    np.testing.assert_allclose(imported().features(last(images), "fc"), g.run(scores, images), atol=1e-5)


def attention(g):
    tokens = g.Reshape("x", [0, 4, -1])
    return g.MatMul(g.Softmax(g.MatMul(tokens, g.Transpose(tokens, perm=[0, 2, 1]))), g.Sin(tokens))


def huge_constant(g):
    return g.Add("x", g.ReduceSum(g.ConstantOfShape([2**20, 2**20])))


REFUSED = {
    "Sin (node 'a' and 1 more), Cos (node 'c')": lambda g: g.Cos(g.Sin(g.Sin("x", name="a"), name="b"), name="c"),
    "is a transformer": attention,
    "before it was quantised": lambda g: g.DequantizeLinear(g.QuantizeLinear("x", 0.1), 0.1),
    "its Pad (node 'p') pads with something other than zeros": lambda g: g.Pad(
        "x", [0, 0, 1, 1] * 2, mode="reflect", name="p"
    ),
    "pads with something other than zeros": lambda g: g.Pad("x", [0, 0, 1, 1] * 2, 1.0),
    "has dilated windows": lambda g: g.MaxPool("x", kernel_shape=[2, 2], dilations=[2, 2]),
    "were rearranged": lambda g: g.conv(g.Transpose("x", perm=[0, 1, 3, 2])),
    "reduces neither": lambda g: g.ReduceMean("x", axes=[2]),
    "its Erf (node 'e') is no neuron": lambda g: g.Erf("x", name="e"),
    "does not take all the values": lambda g: g.Relu(g.Softmax("x", axis=1)),
    "is in training mode": lambda g: g.Dropout("x", 0.5, True),
    "is no classifier": lambda g: g.conv("x"),
    "has no weights": lambda g: g.GlobalMaxPool("x"),
    "NaN or infinite": lambda g: g.GlobalMaxPool(g.Conv("x", np.full((2, 4, 1, 1), np.nan))),
    "gives 1,099,511,627,776 values": huge_constant,
    "and the limit is 16,777,216": lambda g: g.Pad("x", [0, 0, 2**20, 2**20] * 2),
    "reads what no earlier node gives": lambda g: g.Add("x", "nothing"),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_what_we_cannot_reproduce_is_refused(problem, capsys):
    g = Graph()
    g.save(REFUSED[problem](g))
    message = refusal(capsys)
    assert message.startswith("Error: model.onnx ") and problem in message


def test_an_import_that_computes_otherwise_is_not_kept(capsys, monkeypatch):
    def with_flipped_filters(*arguments, convolution=windows.convolution):
        view = convolution(*arguments)
        view.layer.arrays["weights"] = view.layer.arrays["weights"][::-1]
        return view

    monkeypatch.setattr(windows, "convolution", with_flipped_filters)
    save_small()
    assert "differ from ONNX Runtime's" in refusal(capsys)


def test_a_model_that_mixes_its_cases_is_refused(capsys):
    g, scores = small()
    g.save(g.Mul(scores, g.Cast(g.Gather(g.Shape("x"), 0), to=onnx.TensorProto.FLOAT)))
    assert "differ from ONNX Runtime's" in refusal(capsys)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--size 9", "takes only images of 8x8"),
        ("--output other", "has no output 'other'"),
        ("--classes imagenet", "has 5 outputs, but --classes gives 1,000"),
        ("--classes gone.txt", "gone.txt cannot be read"),
        ("--normalize data", "has no data to measure"),
        ("--normalize 0,0/1,1", "takes images of 3 channels"),
        ("--normalize none --resize 7", "must be at least 8"),
        ("--fit pad", "Give --normalize too"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, problem, capsys):
    save_small()
    assert problem in refusal(capsys, *options.split())


def test_a_damaged_file_gets_a_message(capsys):
    g, scores = save_small()
    whole = Path("model.onnx").read_bytes()
    for content in b"", b"no model", whole[: len(whole) // 2]:
        Path("model.onnx").write_bytes(content)
        assert "is no ONNX model" in refusal(capsys)
    g.constants[0].dims[0] = 2**40
    g.save(scores)
    assert "is damaged" in refusal(capsys)
    g, scores = small()
    g.sides = 3, 2**20, 2**20
    g.save(scores)
    assert "the limits are" in refusal(capsys)


# Our own exports


@pytest.mark.parametrize(
    ("making", "training"),
    [("--fit pad", "--normalize imagenet"), ("--channels 1", "--data-provider cifar-cropped --crop-border 1")],
)
def test_our_export_comes_back_with_its_classes_and_reads_photos_alike(making, training, capsys):
    files = list(write_photos(each=4))
    train(f"--src photos {making}", training, rate=1e-4)
    command("export run --out model.onnx")
    assert "bring their own preprocessing" in refusal(capsys, "--normalize", "imagenet")
    [(_, before)], [(_, after)] = (
        m.predict_files(files) for m in (gpumodel.load("run", device="cpu", precision="fp32"), imported())
    )
    assert list(after.names) == sorted(PHOTO_CLASSES) and np.ptp(before.values, axis=0).min() > 1e-3
    np.testing.assert_allclose(after.values, before.values, atol=1e-5)


def test_our_regression_comes_back_in_its_own_units():
    files = list(write_photos(each=4))
    write_rows("ages.csv", [("file", "age"), *((file, 1000 + 7.5 * n) for n, file in enumerate(files))])
    train("--src ages.csv --task regression", task="regression", outputs=1)
    command("export run --out model.onnx")
    model = imported()
    [(_, before)], [(_, after)] = (
        m.predict_files(files) for m in (gpumodel.load("run", device="cpu", precision="fp32"), model)
    )
    assert model.task == "regression" and model.class_names == ["age"] and before.values.min() > 500
    np.testing.assert_allclose(after.values, before.values, rtol=1e-5)


OWN_LAYERS = [
    "resize scale=0.5",
    "conv filters=4 filterSize=3 stride=2 rounding=ceil neuron=relu",
    "batchnorm epsilon=1e-05",
    "pool pool=avg sizeX=3 stride=2",
    "rnorm size=3 scale=0.01 pow=0.75",
    "local filters=2 filterSize=2 groups=2 neuron=tanh[1.7,0.6]",
]


def export_own_layers():
    write_data()
    layers = " ".join(f"[a{index}] type={keys}" for index, keys in enumerate(OWN_LAYERS))
    write_net(f"{INPUTS} {layers.replace('resize', 'resize inputs=data')} {HEAD.format('a5')} {COST}")
    command(f"train {NEW_RUN} {DEVICE}")
    command("export run --out model.onnx")


def test_our_export_comes_back_as_the_layers_that_it_was():
    export_own_layers()
    before, after = gpumodel.load("run", device="cpu", precision="fp32"), imported()
    assert [set(keys.split()) for keys in sections()] == [set(keys.split()) for keys in OWN_LAYERS]
    assert list(after.net.trainable) == ["a1", "a2", "a5", "fc"]
    images = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    np.testing.assert_allclose(after.features(images, "fc"), before.features(images, "out"), atol=1e-5)


def test_our_recurrent_net_is_refused(capsys):
    write_data()
    write_net(f"{INPUTS} [memory] type=lstm inputs=data outputs=4 steps=2 {HEAD.format('memory')} {COST}")
    command(f"train {NEW_RUN} {DEVICE}")
    command("export run --out model.onnx")
    assert "has the lstm layer 'memory'" in refusal(capsys)


def test_the_notes_of_an_export_cannot_name_code_to_run(capsys):
    export_own_layers()
    model = onnx.load("model.onnx")
    notes = json.loads(model.metadata_props[1].value)
    keys = next(note["keys"] for note in notes if note["type"] == "conv")

    def save_with(**changes):
        keys.update(changes)
        model.metadata_props[1].value = json.dumps(notes)
        onnx.save(model, "model.onnx")

    save_with(filters="4\ninitWFunc=os.system(x)")
    assert "is damaged" in refusal(capsys)
    save_with(filters="4", initWFunc="os.system(x)")
    imported()
    assert "os.system" not in Path("net/layers.cfg").read_text()
