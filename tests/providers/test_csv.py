"""make-data images, on CSV files as people save them."""

from pathlib import Path

import numpy as np
import pytest

from providers.errors import UserError
from tests.helpers.image_files import meta_of, save, served, stored
from tests.providers.making import make

CLEAN = "file,label\nim/0.png,cat\nim/1.png,big dog\nim/2.png,cat\nim/3.png,big dog\n"
ANIMALS = ("classes", {0: "cat", 1: "big dog", 2: "cat", 3: "big dog"})


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in range(4):
        save(Path(f"im/{value}.png"), np.full((2, 2, 3), value))


def read(text, *options, encoding="utf-8"):
    """The task, and each image's label in words."""
    Path("t.csv").write_bytes(text.encode(encoding))
    make("images", "--src", "t.csv", "--out", "out", "--size", 2, *options)
    meta = meta_of("out")
    task, names = meta["task"], meta["label_names"]
    in_words = {"classes": names.__getitem__, "labels": lambda own: [names[n] for n in own], "regression": list}[task]
    return task, {
        int(Path(path).stem): in_words(label)
        for part in meta["parts"]
        for path, label in zip(stored("out", part, "paths"), stored("out", part, "labels"), strict=True)
    }


def table(*cells, header="file,y", mark=","):
    return "\n".join([header.replace(",", mark), *(f"im/{index}.png{mark}{cell}" for index, cell in enumerate(cells))])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("big dog", '"big dog"'),
        "My pets,\nSaved,Monday\n\n" + CLEAN.replace("\n", "\n,\n# a note\n"),
        CLEAN.partition("\n")[2].replace("\n", ",,\n"),
        CLEAN.replace("/", "\\").replace("label", "Animal"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("label", "LABEL,age").replace("cat", "cat,3"),
        ",kind,path,Remarks\n0,cat,im/0.png,x\n1,big dog,im/1.png\n2,cat,im/2.png\n3,big dog,im/3.png",
        table("0.00,1.00", "1E+00,0E+00", "0,1", "1,0", header="file,big dog,cat"),
        table("0,1", "1,0", "0,1", "1,0", header="file,big dog,cat"),
    ],
)
def test_forms_of_one_table(text, capsys):
    assert read(text) == ANIMALS
    assert capsys.readouterr().err == ""


def test_options_for_what_cannot_be_guessed():
    with pytest.raises(UserError, match="CSV UTF-8"):
        read(CLEAN, encoding="utf-16")
    text = CLEAN.replace("im/", "").replace("label", "kind,label")
    assert read(text, "--encoding", "utf-16", "--image-dir", "im", "--label-columns", 2, encoding="utf-16") == ANIMALS


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (table("sea; sun", "sun", "", "sun"), []),
        (table("sun|sea", "sun", "", "sun"), []),
        (table('"sea,sun"', "sun", "", "sun"), ["--task", "labels"]),
        (table("sea sun", "sun", "", "sun"), ["--label-separator", " "]),
        (table("sea sun", "sun", "", "sun"), ["--task", "labels"]),
        (table("\"['sea', 'sun']\"", "['sun']", "[]", "['sun']"), []),
        (table("sea", "sun", "", "sun") + "\nim/0.png,sun", ["--task", "labels"]),
        (table("TRUE,x", "0,Yes", "no,", ",1", header="file,sea,sun"), []),
    ],
)
def test_several_labels(text, options):
    assert read(text, *options) == ("labels", {0: ["sea", "sun"], 1: ["sun"], 2: [], 3: ["sun"]})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (table("1.5", "-2", '"1,234.5"', "1E+03"), ["--task", "regression"]),
        (table("1.5", "-2", "1234.5", "1000", header="file,weight\n-,kg"), []),
        (table("1,5", "-2", "1.234,5", "1 000", mark=";"), []),
        (table('"1,500"', "-2", '"1234,500"', "1.000"), ["--decimal", ","]),
    ],
)
def test_targets(text, options):
    assert read(text, *options) == ("regression", {0: [1.5], 1: [-2], 2: [1234.5], 3: [1000]})
    assert meta_of("out")["label_names"] in (["y"], ["weight"])


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index", "no"])
def test_an_index_is_not_taken_for_the_files_or_the_labels(index):
    rows = [f"{row},{(row + 1) % 4},{ANIMALS[1][(row + 1) % 4]}" for row in range(4)]
    assert (
        read("\n".join([f"{index},image_id,animal" if index != "no" else "no,id,label", *rows]), "--image-dir", "im")
        == ANIMALS
    )


def test_ids_that_were_saved_as_fractions():
    assert read(CLEAN.replace("im/", "").replace(".png", ".0"), "--image-dir", "im") == ANIMALS


def test_numbers_that_name_files_are_not_taken_for_the_paths():
    assert read("label,name\n1,0\n0,1\n1,2\n0,3\n", "--image-dir", "im")[1] == {0: "1", 1: "0", 2: "1", 3: "0"}


def test_two_columns_of_files_need_a_choice():
    text = "left,right,label\n" + "".join(f"im/{3 - n}.png,im/{n}.png,{name}\n" for n, name in ANIMALS[1].items())
    with pytest.raises(UserError, match=r"t.csv:2: 'left' and 'right' could both .* --path-column"):
        read(text)
    assert read(text, "--path-column", "right") == ANIMALS


def test_an_index_is_no_stand_in_for_files_that_are_missing():
    with pytest.raises(UserError, match="column 2 names no file"):
        read(",id,label\n0,a7,cat\n1,b9,dog\n2,c4,cat\n3,d1,dog\n", "--image-dir", "im")


@pytest.mark.parametrize("step", [1, 4])
def test_running_numbers_are_no_target(step):
    for value in range(4, 9):
        save(Path(f"im/{value}.png"), np.full((2, 2, 3), value))
    assert read(table(*(f"{n * step % 9 + 1},{n}.5" for n in range(9)), header="file,nr,mass"))[1][7] == [7.5]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Usage", ["Training", "Training", "PublicTest", "PublicTest"]),
        ("is_valid", ["False", "False", "True", "True"]),
        ("is_train", [1, 1, 0, 0]),
        ("is_training_image", [1, 1, 0, 0]),
    ],
)
def test_a_column_of_parts_under_any_heading(heading, cells):
    read(table(*(f"{name},{cell}" for name, cell in zip("abab", cells, strict=True)), header=f"file,label,{heading}"))
    assert sorted(Path(path).stem for path in stored("out", "test", "paths")) == ["2", "3"]


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [("test", [0, 0, 1, 1], "head it 'is_test'"), ("dataset", ["train", "train", "test", "other"], ":5: 'other' in")],
)
def test_a_column_that_seems_to_give_parts_is_not_ignored(heading, cells, message):
    with pytest.raises(UserError, match=message):
        read(
            table(*(f"{name},{cell}" for name, cell in zip("abab", cells, strict=True)), header=f"file,label,{heading}")
        )


def test_tags_that_share_words_get_a_question():
    text = table("sea sun", "sea sun", "sun tree", "sun tree", header="file,tags")
    with pytest.raises(UserError, match="one class or several"):
        read(text)
    assert read(text, "--label-separator", " ")[1][0] == ["sea", "sun"]


def test_the_paths_may_give_the_parts():
    files = [save(Path(f"{'test' if n > 1 else 'train'}/{n}.png"), np.full((2, 2), n)) for n in range(8)]
    read("file,label\n" + "".join(f"{file},{'ab'[n % 2]}\n" for n, file in enumerate(files)))
    assert sorted(Path(path).stem for path in stored("out", "train", "paths")) == ["0", "1"]


def test_class_numbers_and_names_with_separators():
    assert read(table("1", "2.0", "1.0", "2")) == ("classes", {0: "1", 1: "2", 2: "1", 3: "2"})
    Path("out").rename("first")
    assert read(table('"fox, vixen"', "hen", '"fox, vixen"', "hen"))[1][2] == "fox, vixen"


@pytest.mark.parametrize("size", [2, 129])
def test_both_providers_serve_labels_and_scaled_targets(size):
    header = "file,a,b,split"
    read(table("1,1,train", "0,1,Train", "0,0,val", "1,0,val", header=header), "--size", size)
    provider, (_, marks) = served("out", "test", multiview_test=1)
    order = [int(Path(path).stem) for path in stored("out", "test", "paths")]
    assert marks.T.tolist() == [{2: [0, 0], 3: [1, 0]}[image] for image in order] * provider.data_mult
    assert (provider.get_data_dims(1), provider.describe_preprocessing()["task"]) == (2, "labels")

    Path("out").rename("first")
    read(table("10,7,train", "30,7,train", "50,8,val", header=header), "--size", size)
    provider, (_, targets) = served("out", "test")
    description = provider.describe_preprocessing()
    assert (targets.tolist(), description["target_mean"], description["target_std"]) == ([[3], [1]], [20, 7], [10, 1])


def test_rows_that_cannot_be_used_are_named_and_counted(capsys):
    assert read(CLEAN.replace("\n", "\nim/9.png,cat\nim/1.png,N/A\n", 1) + "im/0.png,cat\nTotal,4\n") == ANIMALS
    assert capsys.readouterr().err.splitlines() == [
        "Left out t.csv:2: there is no file 'im/9.png'.",
        "Left out t.csv:9: there is no file 'Total'.",
        "Left out t.csv:3: 1.png has no label.",
        "Left out t.csv:8: repeats line 4.",
        "Left out 4 of 8, as named above.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column names files"),
        (CLEAN.replace("im/", ""), "--image-dir"),
        (table("23", "41", "35"), "23 to 41 could be classes or amounts"),
        (table('"a,b"', "a"), r"t.csv:2: 'a,b' in 'y' could be one class or several"),
        (table("1", '"1,5"'), r"t.csv:3: '1,5' .* a number or a list"),
        (table("1.234", "15", mark=";"), "t.csv:2: .* decimal mark open"),
        (table("1.5", "#DIV/0!", "2.5"), "t.csv:3: .* not a number"),
        (table("1.5 kg", "2.5 kg"), "t.csv:2: .* not a number"),
        (table("$15", "$25"), "t.csv:2: .* not a number"),
        (table("a", "R&amp;D"), "t.csv:3: .* one class or several"),
        (table("cat", "cat."), "'cat' and 'cat.'"),
        (table("0,1", "1,#DIV/0!", header="file,a,b"), "t.csv:3: .* not a number"),
        (table("Cat", "cat"), "'Cat' and 'cat'"),
        (table("a", "b") + "\nim/0.png,b", "t.csv:4: 0.png has another label in line 2"),
        (table("a", "a,b"), "t.csv:3: the row doesn't fit"),
        (table("a", '"b', "a"), "t.csv:3: .* close every quote"),
        (table("cat,3", "dog,4", header="file,kind,age"), "Give --label-columns"),
        (table("1", "2", header="file,id"), "Give --label-columns"),
        (table("a,train", "b,later", header="file,y,split"), "t.csv:3: 'later' in 'split'"),
        (table("", ""), "'y' is empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        read(text)
    assert not Path("out").exists()
