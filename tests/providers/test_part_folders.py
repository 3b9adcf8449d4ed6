"""Folders that hold the parts of a data set are not its classes."""

from collections import Counter

import pytest

from providers.datasets.class_folders import list_class_folders
from providers.errors import UserError


def listed(root, folders, task=None):
    """The classes, and how many of the folders went to each part."""
    for folder in folders.split(","):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "image.png").touch()
    listing = list_class_folders(root, task)
    return listing.labelling.names, Counter(listing.parts)


@pytest.mark.parametrize(
    ("train", "other", "part"),
    [
        ("training_set", "test_set", "test"),
        ("TrainImages", "ValidationImages", "val"),
        ("train2017", "val2017", "val"),
        ("trainset", "testset", "test"),
        ("trainval", "Test Data", "test"),
        ("train", "eval", "val"),
        ("a_train/a_train", "a_test/a_test", "test"),
        ("train/images", "test/images", "test"),
    ],
)
def test_parts_under_other_names(tmp_path, train, other, part):
    folders = f"{train}/x,{train}/y,{other}/x,{other}/y,unlabelled/unlabelled"
    assert listed(tmp_path, folders) == (["x", "y"], {"train": 2, part: 2})


def test_a_part_with_a_longer_name_beside_plain_ones(tmp_path):
    folders = ",".join(f"{part}/{name}" for part in ("train", "Validation Set", "test", "test_old") for name in "xy")
    assert listed(tmp_path, folders)[1] == {"train": 2, "val": 2, "test": 2}


@pytest.mark.parametrize("folders", ["x/train,x/Test,y/train,y/Test", "x/train_set,x/test_set,y/train_set,y/test_set"])
def test_each_class_may_have_its_own_parts(tmp_path, folders):
    assert listed(tmp_path, folders) == (["x", "y"], {"train": 2, "test": 2})


@pytest.mark.parametrize(
    "folders", ["bus,freight train,test tube", "x/images,y/images", "x/pug,x/boxer,y/manx,y/persian"]
)
def test_classes_that_only_look_like_parts(tmp_path, folders):
    assert listed(tmp_path, folders)[0] == sorted({folder.partition("/")[0] for folder in folders.split(",")})


@pytest.mark.parametrize(
    "folders",
    [
        "fold1/x,fold1/y,fold2/x,fold2/y",
        "lernen/x,lernen/y,lernen/z,pruefen/X,pruefen/Y",
        "train/x,train/y,holdout/x,holdout/y",
        "train/x,train/y,unlabelled",
        "train,test",
        "train_x,train_y,test_x,test_y,other",
        "my_train,my_test",
    ],
)
def test_folders_that_could_be_either_get_a_question(tmp_path, folders):
    tops = sorted({folder.partition("/")[0] for folder in folders.split(",")})
    with pytest.raises(UserError, match=r"name parts of the data or classes.*--task classes"):
        listed(tmp_path, folders)
    assert listed(tmp_path, folders, "classes")[0] == tops
