import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

from gpumodel.show import BatchPredictor, Predictions, draw_predictions
from gpumodel.show.predictions import OTHER_COLOUR, TRUE_COLOUR
from providers import load_pickle
from tests.helpers.batch_folders import decoded, dump, encode
from tests.show.showing import BODY, CASES, HEAD, NAMES, NET, batch, model, refusal, show, train_run, write_data

IMAGES, LABELS = batch(3)
SHORT_NAMES = ["tench", r"$\nosuch$ ../a"]


def features(run, name="probs", line=""):
    show(run, f"--write-features {name} --feature-path features {line}")
    return load_pickle("features/data_batch_3")["data"]


def panels(figure):
    """For each case: its title, its pixels, and each bar's name, length and colour."""
    found = []
    for picture, chart in zip(figure.axes[::2], figure.axes[1::2], strict=True):
        bars = [container[0] for container in chart.containers]
        names = [text.get_text() for text in chart.texts[::2]]
        rows = [(name, bar.get_width(), to_hex(bar.get_facecolor())) for name, bar in zip(names, bars, strict=True)]
        found.append((picture.get_title(), np.rint(255 * np.array(picture.images[0].get_array())), rows))
    return found


def case_of(pixels, images=IMAGES):
    (case,) = (case for case, image in enumerate(images) if np.array_equal(np.dstack(image), pixels))
    return case


def sample(run, line="", only_errors=False, name="probs"):
    shower = model(run, f"--show-preds {name} {line}")
    return BatchPredictor(shower, name, shower.load_batch(train=False)).sample(np.random.default_rng(0), only_errors)


def cases_of(shown, images=IMAGES):
    return [case_of(np.rint(255 * image), images) for image in shown.images]


def test_eight_images_of_the_first_test_batch_stand_above_their_own_probabilities(trained):
    probs = features(trained)
    figure = model(trained, "--show-preds probs").plot_predictions()
    shown = panels(figure)
    assert len({case_of(pixels) for _, pixels, _ in shown}) == 8
    for title, pixels, bars in shown:
        case = case_of(pixels)
        colours = [TRUE_COLOUR if label == LABELS[case] else OTHER_COLOUR for label in range(2)]
        expected = [
            (SHORT_NAMES[n], pytest.approx(probs[case, n], abs=1e-5), colours[n]) for n in (-probs[case]).argsort()
        ]
        assert (title, bars) == (SHORT_NAMES[LABELS[case]], expected)


def test_the_top_five_are_shown_with_grey_images_and_names_stay_text():
    names = [r"$\a$", "b\n\0", "c" * 99, "d", "e", "f"]
    probs, targets = np.array([[0.3, 0.25, 0.2, 0.01, 0.15, 0.09]]), np.eye(6)[[0]]
    draw_predictions(figure := Figure(), Predictions(r"$\b$", np.full((1, 2, 3), 0.2), probs, targets, names))
    figure.savefig(png := io.BytesIO())
    ((title, _, bars),) = panels(figure)
    assert (title, [bar[0] for bar in bars]) == (r"$\a$", [r"$\a$", "b  ", "c" * 21 + "…", "e", "f"])
    box, image = figure.axes[0].bbox, Image.open(png)
    assert image.getpixel((int(box.x0 + 20), int(image.height - box.y0 - 20)))[:3] == (51, 51, 51)


@pytest.mark.parametrize("wrong", [[], [7], [0, 1, 5, 19], list(range(3, 15))])
def test_only_errors_shows_the_mistakes_and_needs_no_third_matrix(trained, tmp_path, wrong):
    guesses = features(trained).argmax(axis=1)
    write_data(tmp_path / "other", lambda _: guesses ^ np.isin(np.arange(CASES), wrong))
    figure = model(trained, "--show-preds probs --only-errors 1 --data-path other").plot_predictions()
    cases = {case_of(pixels) for _, pixels, _ in panels(figure)}
    assert (cases <= set(wrong), len(cases)) == (True, min(len(wrong), 8))
    assert f" {len(wrong)} mistake" in figure.texts[0].get_text()


@pytest.mark.parametrize("only_errors", [0, 1])
def test_save_preds_names_each_image_by_its_verdict(trained, only_errors):
    probs = features(trained)[:, 1]
    verdicts = {(0, 0): "CORRECT", (1, 1): "CORRECT", (1, 0): "FALSE_POS", (0, 1): "FALSE_NEG"}
    names = [f"{verdicts[p > 0.5, LABELS[i]]}_{p:.2f}_3_{i:05d}_{LABELS[i]}.png" for i, p in enumerate(probs)]
    assert {name[:7] for name in names} == {"CORRECT", "FALSE_P", "FALSE_N"}
    wanted = [case for case, name in enumerate(names) if not (only_errors and name.startswith("CORRECT"))]

    show(trained, f"--show-preds probs --save-preds new/folder --only-errors {only_errors}")
    with tarfile.open("new/folder/run_predictions_batch_3.tar") as archive:
        assert archive.getnames() == [f"run_predictions_batch_3/{names[case]}" for case in wanted]
        assert [case_of(Image.open(archive.extractfile(member))) for member in archive] == wanted


def test_of_more_than_two_classes_the_likeliest_decides(tmp_path):
    run = train_run(tmp_path, NET.replace("outputs=2", "outputs=3"))
    probs = features(run)
    assert ((probs.argmax(axis=1) == 2) & (LABELS == 0)).any()  # neither is class 1, and yet it is a mistake
    show(run, "--show-preds probs --save-preds .")
    with tarfile.open("run_predictions_batch_3.tar") as archive:
        found = [tuple(name.split("/")[1].split("_")[:2]) for name in archive.getnames()]
    rows = zip(probs, LABELS, strict=True)
    assert found == [("CORRECT" if row.argmax() == label else "WRONG", f"{row.max():.2f}") for row, label in rows]


def test_classes_in_another_order_are_matched_by_name(trained, tmp_path, capsys):
    write_data(tmp_path / "other", lambda labels: 1 - labels)
    dump(tmp_path / "other/batches.meta", {"label_names": NAMES[::-1], "data_mean": np.zeros((108, 1), np.float32)})
    names = []
    for folder, more in ("own", ""), ("theirs", "--data-path other"):
        show(trained, f"--show-preds probs --save-preds {folder} {more}")
        with tarfile.open(f"{folder}/run_predictions_batch_3.tar") as archive:
            names.append(archive.getnames())
    assert names[0] == names[1]
    dump(tmp_path / "other/batches.meta", {"label_names": ["bee", "ant"], "data_mean": np.zeros((108, 1), np.float32)})
    assert "bee" in refusal(trained, "--show-preds probs --out a.png --data-path other", capsys)


def test_an_odd_run_name_is_made_safe_in_the_tar_file(tmp_path):
    show(train_run(tmp_path, name="-r \\..;é\n"), "--show-preds probs --save-preds .")
    with tarfile.open("_r__.._é__predictions_batch_3.tar") as archive:
        assert {name.split("/")[0] for name in archive.getnames()} == {"_r__.._é__predictions_batch_3"}


def test_jpeg_batches_with_a_scalar_mean_and_the_average_of_ten_views(tmp_path):
    jpegs = [encode(np.dstack(image)) for image in IMAGES]
    for number in range(1, 5):
        dump(tmp_path / f"data/data_batch_{number}", {"data": jpegs, "labels": [[label] for label in LABELS.tolist()]})
    dump(tmp_path / "data/batches.meta", {"label_names": ["a", "b"], "num_vis": IMAGES[0].size, "batch_size": CASES})
    run = train_run(tmp_path, line="--data-provider image --scalar-mean 100 --inner-size 4")
    images = np.stack([decoded(jpeg) for jpeg in jpegs])

    shown = sample(run)
    cases = cases_of(shown, images[..., 1:5, 1:5])
    np.testing.assert_allclose(shown.probs, features(run)[cases], atol=1e-5)

    shown = sample(run, "--multiview-test 1")
    averaged = features(run, line="--multiview-test 1").reshape(10, CASES, 2).mean(axis=0)
    np.testing.assert_allclose(shown.probs, averaged[cases], atol=1e-5)
    np.testing.assert_array_equal(shown.targets.argmax(axis=1), LABELS[cases])


def test_one_logistic_output_is_two_classes(tmp_path):
    head = "[labels] type=data dataIdx=1 [p] type=fc inputs=conv outputs=1 neuron=logistic [c] type=cost.bce"
    run = train_run(tmp_path, f"{BODY} {head} inputs=labels,p")
    shown, probs = sample(run, only_errors=True, name="p_neuron"), features(run, "p")[:, 0]
    cases = cases_of(shown)
    assert cases and ((probs[cases] > 0.5) != LABELS[cases]).all()
    np.testing.assert_allclose(shown.probs.T, [1 - probs[cases], probs[cases]], atol=1e-5)


PROVIDERS = """
import numpy as np
from providers import CIFARDataProvider

class Unlabelled(CIFARDataProvider):
    def get_next_batch(self):
        epoch, number, (images, _) = super().get_next_batch()
        return epoch, number, [images]

class OneHot(CIFARDataProvider):
    def get_data_dims(self, idx=0):
        return 2 if idx == 2 else super().get_data_dims(idx)

    def get_next_batch(self):
        epoch, number, (images, labels) = super().get_next_batch()
        return epoch, number, [images, 0 * labels, np.vstack([1 - labels, labels])]

class Flat(CIFARDataProvider):
    def get_plottable_data(self, data):
        return data
"""


def test_the_true_classes_are_those_that_the_cost_reads(tmp_path):
    Path("own.py").write_text(PROVIDERS)
    net = f"{BODY} [tags] type=data dataIdx=2 {HEAD} [cost] type=cost.crossent inputs=tags,probs"
    line = "--data-provider own.py:OneHot"
    shown = sample(train_run(tmp_path, net, line), line)
    np.testing.assert_array_equal(shown.targets, np.eye(2)[LABELS[cases_of(shown)]])


def test_without_labels_there_are_predictions_but_no_mistakes(tmp_path, capsys):
    Path("own.py").write_text(PROVIDERS)
    line = "--data-provider own.py:Unlabelled"
    run = train_run(tmp_path, f"{BODY} {HEAD} [cost] type=cost.sum2 inputs=probs", line)
    shown = panels(model(run, f"--show-preds probs {line}").plot_predictions())
    assert {(title, bar[2]) for title, _, bars in shown for bar in bars} == {("", OTHER_COLOUR)}
    assert "has no labels" in refusal(run, f"--show-preds probs --only-errors 1 {line}", capsys)
    assert "If you trust that file" in refusal(run, "--show-preds probs", capsys)


def test_a_provider_without_proper_pictures_is_named(trained, tmp_path, capsys):
    Path("own.py").write_text(PROVIDERS)
    message = refusal(trained, "--show-preds probs --save-preds tars --data-provider own.py:Flat", capsys)
    assert ("Flat.get_plottable_data gave the shape (108, 20)" in message, list(Path("tars").iterdir())) == (True, [])
    run = train_run(
        tmp_path,
        NET.replace("outputs=2", "outputs=10").replace("filters", "channels=1 filters"),
        "--data-provider dummy-lr-36",
    )
    assert "dummy-lr-36 cannot turn its data into pictures" in refusal(run, "--show-preds probs", capsys)
