"""The providers of `tf.data` data sets and of TFRecord files."""

import io
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("tensorflow")

import tensorflow as tf

from providers import DataProvider, DataProviderException, Recipe, load_image, tensorflow_import, tensorflow_records
from providers.tensorflow_dataset import TFDatasetProvider
from tests.helpers.batch_folders import encode, provider
from tests.helpers.running import NEW_RUN, assert_same_run, refusal, run, saved
from tests.helpers.runtimes import engine_features, export, load, require
from tests.helpers.tensorflow_data import IMAGES, LABELS, Dataset, pairs, planar, serving

pytestmark = pytest.mark.usefixtures("project")


OWN_FILE = """
import numpy as np
import tensorflow as tf
from providers.tensorflow_dataset import TFDatasetProvider

class Noisy(TFDatasetProvider):
    label_names = ["a", "b", "c"]

    def make_dataset(self, seed):
        images = np.random.default_rng(int(self.test)).integers(256, size=(300, 8, 8, 3), dtype=np.uint8)
        cases = tf.data.Dataset.from_tensor_slices((images, np.arange(300) % 3)).shuffle(50)
        return cases.map(lambda x, y: (tf.image.random_flip_up_down(x), y), num_parallel_calls=2).prefetch(9)
"""


def one_pass(made):
    """Each matrix with a row for each case."""
    batches = [made.get_next_batch()[2] for _ in made.batch_range]
    return [np.hstack(matrices).T for matrices in zip(*batches, strict=True)]


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x.batch(5), lambda x: x.filter(lambda image, label: True)])
def test_a_pass_is_cut_into_the_ranges_batches(change):
    made = serving(lambda: change(pairs()))
    assert (made.has_8bit_images, made.get_data_shape(), made.get_data_dims(1)) == (True, (3, 8, 8), 1)
    np.testing.assert_equal(one_pass(made), [planar(IMAGES) - 128, LABELS[:, None]])
    served = [made.get_next_device_batch() for _ in range(4)]
    places = [(epoch, number, images.pixels.shape[0]) for epoch, number, (images, _) in served]
    assert places == [(2, 1, 7), (2, 2, 8), (2, 3, 8), (3, 1, 7)]


def test_grey_images_need_no_channel_axis():
    made = serving(lambda: Dataset.from_tensor_slices((IMAGES[..., 0], LABELS)).batch(4))
    assert made.get_data_shape() == (1, 8, 8)
    np.testing.assert_equal(one_pass(made)[0], planar(IMAGES[..., :1]) - 128)


def test_floats_and_vectors_are_served_as_they_are():
    images = serving(lambda: Dataset.from_tensor_slices(IMAGES / 256))
    assert not images.has_8bit_images
    np.testing.assert_equal(one_pass(images), [planar(IMAGES) / 256])
    vectors = serving(lambda: Dataset.from_tensor_slices((planar(IMAGES), np.eye(3)[LABELS])))
    assert vectors.get_data_shape() is None
    np.testing.assert_equal(one_pass(vectors), [planar(IMAGES), np.eye(3)[LABELS]])


def test_crops_and_views():
    made = serving(pairs, [1], inner_size=5, scalar_mean=0, multiview_test=1)
    images, labels = one_pass(made)
    views = images.reshape(made.num_views, len(IMAGES), -1)
    np.testing.assert_equal(views[[2, 9]], [planar(IMAGES[:, 1:6, 1:6]), planar(IMAGES[:, 3:, :2:-1])])
    assert labels.ravel().tolist() == LABELS.tolist() * 10
    placements = serving(pairs, [1], test=False, inner_size=7).get_next_device_batch()[2][0].placements
    assert [set(column) for column in placements.T[1:]] == [{0, 1}] * 3


def test_an_endless_data_set_needs_a_batch_size():
    with pytest.raises(DataProviderException, match=r"never ends.*cases=N"):
        serving(lambda: pairs().repeat())
    assert one_pass(serving(lambda: pairs().repeat(), cases="10"))[1].ravel().tolist() == [*LABELS, *LABELS[:7]]


@pytest.mark.parametrize(
    ("make", "params", "message"),
    [
        (lambda: [1], {}, "must return a tf.data.Dataset"),
        (lambda: Dataset.from_tensor_slices({"image": IMAGES}), {}, "must be a tuple of numeric tensors"),
        (lambda: pairs().take(0), {}, "is empty"),
        (lambda: pairs().take(2), {}, "2 cases make no 3 batches"),
        (lambda: pairs().batch(4, drop_remainder=True), {}, r"add \.unbatch"),
        (pairs, {"cases": 20}, "ends before batch 3"),
        (lambda: Dataset.range(1, 9).map(lambda n: (tf.range(n), n)), {}, "cases 0 to 255: Cannot"),
    ],
)
def test_what_cannot_be_served_is_explained(make, params, message):
    with pytest.raises(DataProviderException, match=message):
        one_pass(serving(make, **params))


def test_a_data_set_that_does_not_repeat_itself_is_reported(capsys):
    spec = tf.TensorSpec([], tf.int32)
    serving(lambda: Dataset.from_generator(lambda: list(os.urandom(30)), output_signature=spec), test=False)
    assert "a resumed run will not repeat an unbroken one" in capsys.readouterr().err


def test_each_epoch_has_its_own_order_and_any_batch_can_be_the_first(capsys):
    Path("own.py").write_text(OWN_FILE)
    unbroken = provider(".", "own.py:Noisy", [1, 2, 3], seed=4)
    batches = [unbroken.get_next_batch() for _ in range(6)]
    assert not np.array_equal(batches[0][2][1], batches[3][2][1])
    resumed = provider(".", "own.py:Noisy", [1, 2, 3], epoch=1, batchnum=3, seed=4)
    np.testing.assert_equal([resumed.get_next_batch() for _ in range(4)], batches[2:])
    assert capsys.readouterr().err == ""


def splitting(mix, run_seed=1):
    """A provider for each side of `mix(cases, seed)`. A case's label is its number, and training adds noise."""

    def make_dataset(self, seed):
        cases = mix(Dataset.range(200), seed).map(lambda number: (tf.cast([number], tf.float32), number))
        return cases.take(50) if self.test else cases.skip(50).shuffle(150).map(lambda x, y: (x + noise(), y))

    def noise():
        return tf.random.uniform([1])

    made = type("Own", (TFDatasetProvider,), {"make_dataset": make_dataset})
    return [made(".", [1, 2], 1, None, {"seed": run_seed}, test) for test in (False, True)]


@pytest.mark.parametrize(
    ("mix", "is_seeded"),
    [
        (lambda cases, seed: cases.shuffle(200, seed=7), True),
        (lambda cases, seed: cases.shuffle(200, seed=0, reshuffle_each_iteration=False), True),
        (lambda cases, seed: Dataset.from_tensor_slices(tf.random.shuffle(tf.range(200), seed=7)), True),
        (lambda cases, seed: cases.shuffle(200, reshuffle_each_iteration=False), False),
    ],
)
def test_a_split_stays_put_while_augmentation_changes(mix, is_seeded):
    training, tests = splitting(mix)
    (x1, y1), (x2, y2) = one_pass(training), one_pass(training)
    tested = one_pass(tests)[1].ravel().tolist()
    assert sorted([*y1.ravel(), *tested]) == sorted([*y2.ravel(), *tested]) == list(range(200))
    assert not np.allclose(x1 - y1, x2 - y2, atol=0.01)
    assert not (is_seeded and np.array_equal(y1, y2))
    assert one_pass(splitting(mix, run_seed=2)[1])[1].ravel().tolist() == tested


@pytest.mark.parametrize(
    "mix",
    [
        lambda cases, seed: cases.shuffle(200, seed=seed),
        lambda cases, seed: Dataset.from_tensor_slices(np.random.default_rng(seed).permutation(200)),
    ],
)
def test_a_split_by_the_epochs_seed_is_refused(mix):
    with pytest.raises(DataProviderException, match="Split with a fixed seed"):
        splitting(mix)


def with_noise(x, y):
    return x + tf.random.normal([1]), y


def numbered_cases(pipeline, test, **params):
    """A provider of `pipeline(cases, test)`, in which a case's label is its number."""
    cases = Dataset.range(200).map(lambda number: (tf.cast([number], tf.float32), number))
    made = type("Own", (TFDatasetProvider,), {"make_dataset": lambda self, seed: pipeline(cases, self.test)})
    return made(".", [1], 1, None, params, test)


@pytest.mark.parametrize(
    ("pipeline", "cure"),
    [
        (lambda c, test: c.shuffle(200, 7).take(50) if test else c.shuffle(200, 7).skip(50).repeat(), "reshuffle_each"),
        (lambda c, test: c, "other cases if self.test"),
        (lambda c, test: c.shuffle(100), "other cases if self.test"),
    ],
)
def test_a_data_set_that_would_leak_is_refused(pipeline, cure):
    with pytest.raises(DataProviderException, match=cure):
        numbered_cases(pipeline, False, cases=50)


@pytest.mark.parametrize(
    "mix",
    [
        lambda c: c.shuffle(200, 7, reshuffle_each_iteration=False),
        lambda c: c.map(with_noise).shuffle(200, reshuffle_each_iteration=False),
    ],
)
def test_a_split_holds_under_a_repeat_and_above_noise(mix):
    training, tests = (
        numbered_cases(lambda c, test: mix(c).take(50) if test else mix(c).skip(50).repeat(2), test)
        for test in (False, True)
    )
    trained = {*one_pass(training)[1].ravel(), *one_pass(training)[1].ravel()}
    assert sorted([*trained, *one_pass(tests)[1].ravel()]) == list(range(200))


def test_tensorflow_is_shown_no_gpu(monkeypatch):
    calls = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *arguments: calls.append(arguments))
    runpy.run_path(tensorflow_import.__file__)
    assert calls == [([], "GPU")]


# TFRecord files


def feature(value):
    if isinstance(value, bytes):
        return tf.train.Feature(bytes_list={"value": [value]})
    kind = "float_list" if np.asarray(value).dtype.kind == "f" else "int64_list"
    return tf.train.Feature(**{kind: {"value": np.ravel(value).tolist()}})


def write_records(name, images, labels=LABELS, keys=("image", "label"), compression=""):
    path = Path("records", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for case in zip(images, labels, strict=False):
            features = dict(zip(keys, map(feature, case), strict=True))
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def pngs(images):
    return [encode(image, "PNG") for image in images]


def records(test=True, **params):
    return provider("records", "tfrecord", [1, 2], test=test, scalar_mean=0, **params)


@pytest.mark.parametrize(
    ("stored", "options", "params"),
    [
        (pngs(IMAGES), {}, {}),
        (pngs(IMAGES), {"keys": ("image/encoded", "image/class/label"), "compression": "GZIP"}, {}),
        ([image.tobytes() for image in IMAGES], {"keys": ("x", "y")}, {"image": "x", "label": "y", "shape": "8x8x3"}),
        (IMAGES.astype(float), {"labels": LABELS + 1}, {"shape": "8, 8, 3", "label_offset": "-1"}),
    ],
)
def test_the_ways_to_store_a_case(stored, options, params):
    write_records("validation-0", stored, **options)
    np.testing.assert_equal(one_pass(records(**params)), [planar(IMAGES), LABELS[:, None]])


def test_files_are_found_by_their_names():
    write_records("Train/part-10.tfrecord", pngs(IMAGES[:5]), range(5))
    write_records("Train/part-9.tfrecord", pngs(IMAGES[:5]), range(5, 10))
    write_records("trainee", pngs(IMAGES[:5]), range(10, 15))
    with pytest.raises(DataProviderException, match="trainee: holds records, but its name gives no part"):
        records(test=False)
    Path("records/trainee").write_text("no records")
    Path("records/train.json").write_text("{}")
    Path("records/labels.txt").write_bytes("\ufeffcat\r\n\r\nhund ü\r\n".encode())
    made = records(test=False)
    first, second = (one_pass(made)[1].ravel().tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(10)) and first != second
    assert made.describe_preprocessing()["class_names"] == ["cat", "hund ü"]
    with pytest.raises(DataProviderException, match="no file in this folder has val or test in its path"):
        records()
    chosen = DataProvider.get_instance("records", [1], type="tfrecord", dp_params={"test": "Train/*"}, test=True)
    assert one_pass(chosen)[1].ravel().tolist() == [*range(5, 10), *range(5)]


@pytest.mark.parametrize(
    ("names", "params", "trained", "tested"),
    [
        (["train_test_split/train.rec", "train_test_split/test.rec"], {}, [0], [1]),
        (["train_val/train-0", "train_val/val-0", "test-0"], {}, [0], [1]),
        (["train_val.rec", "test.rec"], {}, [0], [1]),
        (["trainval.rec", "val.rec", "test.rec"], {}, [0], [2]),
        (["train.rec", "train_val.rec", "val.rec"], {}, [0], [2]),
        (["test_run/train.rec", "test_run/test.rec"], {}, [0], [1]),
        (["train/train_val-0", "val/train_val-0"], {}, [0], [1]),
        (["train-0", "train-1", "train-2"], {"test": "train-2"}, [0, 1], [2]),
    ],
)
def test_no_file_is_on_both_sides(names, params, trained, tested):
    for number, name in enumerate(names):
        write_records(name, pngs(IMAGES[:2]), [number] * 2)
    for test, expected in (False, trained), (True, tested):
        made = DataProvider.get_instance("records", [1], type="tfrecord", dp_params=params, test=test)
        assert np.unique(one_pass(made)[1]).tolist() == expected


@pytest.mark.parametrize(
    ("names", "params", "message"),
    [
        (["train_val.rec", "val.rec"], {}, "is not for training too"),
        (["train_test.rec"], {}, "named for both"),
        (["train_0.rec", "trainb.rec", "test.rec"], {}, "trainb.rec: holds records, but its name gives no part"),
        (["train/a", "val/train-1"], {}, "give two parts"),
        (["a-0", "a-1"], {"train": "a-*", "test": "a-1"}, "a-1: would be both trained and tested on"),
    ],
)
def test_files_that_could_be_on_both_sides_are_refused(names, params, message):
    for name in names:
        write_records(name, pngs(IMAGES[:2]))
    with pytest.raises(DataProviderException, match=message):
        DataProvider.get_instance("records", [1], type="tfrecord", dp_params=params, test=True)


@pytest.mark.parametrize("params", [{}, {"shape": "5x4x3"}])
def test_a_file_gives_the_same_pixels_in_a_record_as_in_a_prediction(params):
    def saved_as(image, kind, **options):
        image.save(content := io.BytesIO(), kind, **options)
        return content.getvalue()

    turned = Image.Exif()
    turned[0x0112] = 6
    files = [
        saved_as(Image.fromarray(IMAGES[0, ..., 0].astype(np.uint16) * 4), "PNG"),
        saved_as(Image.fromarray(np.dstack([IMAGES[1], IMAGES[2, ..., 0]])), "PNG"),
        saved_as(Image.fromarray(IMAGES[3]), "JPEG", exif=turned),
        saved_as(Image.fromarray(IMAGES[4]).convert("P"), "GIF", transparency=0),
    ]
    write_records("test", files)
    made = records(**params)
    recipe = Recipe.from_description(made.describe_preprocessing()["recipe"])
    assert (recipe.channels, recipe.levels) == (3, (0, 1023))
    np.testing.assert_equal(one_pass(made)[0], planar(np.stack([load_image(file, recipe) for file in files])))


def test_sorted_records_are_mixed_or_refused(monkeypatch):
    monkeypatch.setattr(tensorflow_records, "LEAST_SHUFFLED_RECORDS", 200)
    monkeypatch.setattr(tensorflow_records, "SHUFFLED_BYTES", 0)
    for number in range(3):
        write_records(f"train-{number}", [[0.5]] * 400, [number] * 400)
    assert set(one_pass(records(test=False))[1][:50].ravel()) == {0, 1, 2}
    write_records("train-3", [[0.5]] * 3000, np.repeat([3, 4, 5], 1000))
    with pytest.raises(DataProviderException, match="sorted by class"):
        records(test=False)


def test_images_of_several_sizes_are_cut_and_resized():
    wide = np.zeros((16, 32, 3), np.uint8)
    wide[:, 4:28] = 200
    write_records("test", pngs([IMAGES[0], wide, wide[:, :, 0].T.copy()]))
    with pytest.raises(DataProviderException, match=r"records/test, record 1: .*shape=HEIGHT"):
        records()
    images, _ = one_pass(records(shape="8x8x3"))
    np.testing.assert_equal(images, [planar(IMAGES)[0], np.full(192, 200), np.full(192, 200)])


@pytest.mark.parametrize(
    ("stored", "params", "message"),
    [
        ([*pngs(IMAGES[:9]), b"junk"], {}, "records/test, record 9: the image: not an image"),
        ([b"junk"], {}, "holds 4 values. Give --dp-param shape="),
        (pngs(IMAGES), {"shape": "8x8"}, "such as 32x32x3"),
        (pngs(IMAGES), {"label": "class"}, "no feature for the label; it has image, label"),
        ([], {}, "holds no records"),
    ],
)
def test_bad_records_are_named(stored, params, message):
    write_records("test", stored)
    with pytest.raises(DataProviderException, match=message):
        records(**params)


def test_a_damaged_file_is_named(capsys):
    for name in ("train-1", "train-2", "test"):
        write_records(name, pngs(IMAGES))
    os.truncate("records/train-2", 1000)
    line = NEW_RUN.replace("--data-path data", "--data-path records --data-provider tfrecord")
    assert "records/train-2: is damaged" in refusal(line, capsys)


def test_a_program_can_end_in_the_middle_of_a_pass():
    write_records("train", pngs(IMAGES[:1]) * 3000, [0] * 3000)
    script = "import providers; p = providers.DataProvider.get_instance('records', range(9), type='tfrecord')\n"
    environment = os.environ | {"PYTHONPATH": str(Path(tensorflow_records.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", f"{script}p.get_next_batch()"], env=environment, timeout=100, check=True)


# Through the trainer


def train_and_resume(source):
    """Leaves the run `whole`. The other stops, and resumes, in the middle of an epoch."""
    line = NEW_RUN.replace("--data-path data", source).replace("--save-file run", "--inner-size 6 --test-freq 1")
    line = line.replace("--epochs 1", "--epochs 2")
    run(f"{line} --save-file whole --max-filesize 9")
    run(f"{line} --save-file resumed --load-file whole/1.1")
    assert_same_run("whole", "resumed")


def test_a_data_set_of_the_users_trains_and_resumes_exactly():
    Path("own.py").write_text(OWN_FILE)
    train_and_resume("--data-path . --data-provider own.py:Noisy")
    assert saved("whole")["class_names"] == ["a", "b", "c"]


def test_records_train_resume_exactly_and_export(capsys):
    require("onnx")
    for name in ("train-1", "train-2", "test"):
        write_records(name, pngs(IMAGES))
    train_and_resume("--data-path records --data-provider tfrecord")
    assert "Warning" not in export("whole --out m.onnx", capsys)
    predictions = load(Path("m.onnx")).run(images=IMAGES)["probs"]
    np.testing.assert_allclose(predictions, engine_features("--load-file whole"), rtol=0, atol=1e-4)
