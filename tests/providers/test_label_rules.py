"""The same labels mean the same in a CSV file, in an .npz file and in Python."""

from pathlib import Path

import numpy as np
import pytest

from gpumodel.experiments.array_data import ArrayData
from providers.errors import UserError
from tests.helpers.image_files import meta_of, save
from tests.providers.making import make

CASES = 120
RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(CASES, 2, 2), dtype=np.uint8)
BELL = np.repeat(np.arange(9), [2, 6, 14, 22, 30, 22, 14, 8, 2])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    return [save(folder / f"image{case}.png", image) for case, image in enumerate(IMAGES)]


@pytest.fixture(params=["csv", "npz", "python"])
def read(request, files, tmp_path, monkeypatch):
    """Gives the task and the names for these labels, which are repeated to fill the cases."""
    monkeypatch.chdir(tmp_path)

    def read(labels, task=None):
        y = np.resize(labels, (CASES, *np.shape(labels)[1:]))
        options = ["--out", "out", *(["--task", task] if task else [])]
        if request.param == "python":
            meta = ArrayData((IMAGES, y), None, task, None, 0).meta
            return meta["task"], meta["label_names"]
        if request.param == "npz":
            np.savez("a.npz", x=IMAGES, y=y)
            make("arrays", "--src", "a.npz", *options)
        else:
            rows = y.reshape(CASES, -1).tolist()
            lines = [["file", *"abc"[: len(rows[0])]], *([file, *row] for file, row in zip(files, rows, strict=True))]
            Path("t.csv").write_text("\n".join("\t".join(map(str, line)) for line in lines))
            make("images", "--src", "t.csv", "--size", 2, *options)
        return meta_of("out")["task"], meta_of("out")["label_names"]

    return read


@pytest.mark.parametrize(
    ("labels", "task", "outputs"),
    [
        (range(12), "classes", 12),
        ([-1, 1], "classes", 2),
        ([0.0, 1.0, 2.0], "classes", 3),
        (["red wine", "white wine", "beer"], "classes", 3),
        (["dog", "hot dog", "cat"], "classes", 3),
        (["stage 1", "stage 2", "stage 3"], "classes", 3),
        (["AC/DC", "Simon & Garfunkel", "Queen"], "classes", 3),
        ([[0, 1], [1, 0]], "classes", 2),
        ([[0, 1], [1, 1]], "labels", 2),
        (["a;b", "b", "c;a"], "labels", 3),
        (["['a b', 'c']", "['c']"], "labels", 2),
        (["{'a b', 'c'}", "{'c'}", "set()"], "labels", 2),
        (["(1, 2)", "(2,)", "()"], "labels", 2),
        (["(a)", "(b)", "(c)"], "classes", 3),
        (["bull", "terrier", "bull_terrier", "fox_terrier"], "classes", 4),
        (["red-wine", "white-wine", "red-grape", "white-grape"], "classes", 4),
        ([0.5, 2, 3], "regression", 1),
        (["0.5", "2", "3"], "regression", 1),
        ([[12, 200], [45, 130], [7, 88]], "regression", 2),
    ],
)
def test_the_only_sensible_reading_is_taken(read, labels, task, outputs):
    found, names = read(list(labels))
    assert (found, len(names)) == (task, outputs)


@pytest.mark.parametrize(
    ("labels", "task", "outputs"),
    [
        (range(18, 70), "regression", 1),
        ([0, 1, 2, 4, 5], "regression", 1),
        ([10, 20, 30], "classes", 3),
        ([-1, 0, 1], "classes", 3),
        (range(CASES), "regression", 1),
        (BELL, "regression", 1),
        ([[0, 2], [1, 0], [2, 1]], "regression", 2),
        ([[3, 5], [7, 2], [5, 5]], "regression", 2),
        ([[0, 140], [1, 17], [2, 63]], "regression", 2),
        ([[1, -1], [0, 1], [-1, 0]], "regression", 2),
        (["oak", "elm", "oak elm"], "labels", 2),
        (["clear forest", "haze forest", "clear forest river", "haze forest river road"], "labels", 5),
        (["0", "7", "16", "0 16", "5"], "labels", 4),
        (["oak", "elm", "oak+elm"], "labels", 2),
        (["red car", "red bus", "blue car", "blue bus"], "classes", 4),
        (["Oak", "oak", "elm"], "classes", 3),
        (["[1, 0, 0]", "[0, 1, 1]"], "labels", 2),
        (["[1 0]", "[0 1]"], "labels", 2),
        (["(1, 0)", "(0, 1)"], "labels", 2),
        (["oak", "elm", "ash", "oak_elm", "elm_ash"], "labels", 3),
        (["oak", "elm", "ash", "oak-elm", "elm-ash"], "labels", 3),
        ([[10 + n % 3, 100 + n] for n in range(12)], "regression", 2),
        ([[200 + 7 * n, (3, 7, 12)[n % 3]] for n in range(CASES)], "regression", 2),
    ],
)
def test_two_readings_get_a_question_whose_answer_works(read, labels, task, outputs):
    with pytest.raises(UserError, match=f"--task {task}|task='{task}'"):
        read(list(labels))
    found, names = read(list(labels), task)
    assert (found, len(names)) == (task, outputs)


def test_a_heading_can_raise_or_settle_the_question(files, tmp_path):
    def read(heading, values):
        rows = (f"{file},{value}" for file, value in zip(files, values, strict=True))
        (tmp_path / "t.csv").write_text("\n".join([f"file,{heading}", *rows]))
        make("images", "--src", tmp_path / "t.csv", "--size", 2, "--out", tmp_path / heading)
        return meta_of(tmp_path / heading)["task"]

    assert read("class", BELL) == "classes"
    for heading in "category_id", "ClassId":
        assert read(heading, np.arange(CASES) % 5 * 7) == "classes"
    for heading in "cell_count", "cellCount", "AGE":
        with pytest.raises(UserError, match="classes or amounts"):
            read(heading, np.arange(CASES) % 5)


@pytest.mark.parametrize("heading", ["patient_id", "ImageID", "S.No"])
def test_an_identifier_is_a_target_only_if_chosen(files, tmp_path, heading):
    rows = (f"{file},{1000 + 13 * case},{case / 7}" for case, file in enumerate(files))
    (tmp_path / "t.csv").write_text("\n".join([f"file,{heading},bmi", *rows]))
    command = ["images", "--src", tmp_path / "t.csv", "--size", 2, "--out", tmp_path / "out"]
    with pytest.raises(UserError, match=f"'{heading}' seems to identify.*--label-columns"):
        make(*command)
    make(*command, "--label-columns", heading, "bmi")
    assert meta_of(tmp_path / "out")["label_names"] == [heading, "bmi"]


def test_python_reads_an_array_of_objects_by_what_it_holds():
    def data(*labels):
        return ArrayData((IMAGES[:4], np.array(labels, object)), None, None, None, 0)

    assert (data(0.5, 1, 2, 3).task, data(0, 1, 0, 1).task, data(*"abab").task) == ("regression", "classes", "classes")
    with pytest.raises(UserError, match="case 2 has no label"):
        data("a", "b", None, "a")


def test_an_unused_class_raises_no_question_but_gaps_by_chance_do(read):
    with pytest.raises(UserError, match="classes or amounts"):
        read(np.delete(np.arange(50), 9))
    assert read(np.delete(np.arange(20), 9))[0] == "classes"


def test_many_whole_numbers_stored_as_floats_get_a_question():
    with pytest.raises(UserError, match="classes or amounts"):
        ArrayData((IMAGES, np.arange(CASES) % 40.0), None, None, None, 0)


def test_the_count_of_each_class_is_told(tmp_path, capsys):
    y = np.repeat([f"kind{number}" for number in range(15)], [5] * 14 + [50])
    np.savez(tmp_path / "a.npz", x=IMAGES, y=y)
    make("arrays", "--src", tmp_path / "a.npz", "--out", tmp_path / "out")
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"train test class", "4 1 kind0", "40 10 kind14"} <= lines
    data = ArrayData((IMAGES[:4], list("abbb")), (IMAGES[4:5], ["b"]), None, None, 0)
    assert data.count_lines() == ["Train cases: 1 of 'a', 3 of 'b'", "Test cases: 0 of 'a', 1 of 'b'"]
