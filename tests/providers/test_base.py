import numpy as np
import pytest

from providers import DataProvider, DataProviderException, LabeledMemoryDataProvider, conform, cores
from tests.helpers.batch_folders import dump, image_folder, provider


def test_batches_come_in_turn_and_epochs_grow(tmp_path):
    image_folder(tmp_path, batches=3, num_vis=192)
    served = DataProvider(tmp_path, None, 4, 2)
    assert [served.get_next_batch()[:2] for _ in range(4)] == [(4, 2), (4, 3), (5, 1), (5, 2)]
    assert (served.batch_range, served.get_data_dims(), served.get_data_dims(1)) == ([1, 2, 3], 192, 1)
    assert DataProvider(tmp_path, [2, 3], 1, 9).curr_batchnum == 2


def test_params_are_completed_in_the_shared_dict(tmp_path):
    image_folder(tmp_path)
    params = {"inner_size": "6", "mine": "7"}
    assert DataProvider(tmp_path, dp_params=params).dp_params is params
    assert params == {
        "convnet": None,
        "multiview_test": 0,
        "crop_border": 4,
        "inner_size": 6,
        "scalar_mean": -1,
        "color_noise": 0,
        "minibatch_size": 128,
        "seed": 0,
        "dialect": 2,
        "mine": "7",
    }
    with pytest.raises(DataProviderException, match="seed='x' must be a whole number"):
        provider(tmp_path, "cifar", seed="x")


def test_bytes_keys_and_names_become_text(tmp_path):
    dump(tmp_path / "batches.meta", {b"label_names": np.array([b"cat"])})
    dump(tmp_path / "data_batch_1", {b"data": 1})
    served = provider(tmp_path, "labeled")
    assert (served.batch_meta, served.get_next_batch()[2]) == ({"label_names": ["cat"]}, {"data": 1})


@pytest.mark.parametrize("in_columns", [False, True])
@pytest.mark.parametrize("as_labels", [list, np.array, lambda labels: np.array([labels])])
def test_numbered_sub_batches_are_joined_with_their_labels(tmp_path, in_columns, as_labels):
    rows = np.arange(20).reshape(5, 4)
    dump(tmp_path / "batches.meta", {"num_vis": 4})
    dump(tmp_path / "data_batch_1", "ignored")
    for part, cases in enumerate([[0, 1], [2, 3], [4]], start=1):
        data = rows[cases].T if in_columns else rows[cases]
        dump(tmp_path / f"data_batch_1.{part}", {"data": data, "labels": as_labels(cases)})
    batch = provider(tmp_path, "default").get_batch(1)
    np.testing.assert_array_equal(batch["data"], rows.T if in_columns else rows)
    assert np.ravel(batch["labels"]).tolist() == [0, 1, 2, 3, 4]


def test_labels_that_already_cover_the_whole_batch_are_kept(tmp_path):
    dump(tmp_path / "batches.meta", {"num_vis": 4})
    for part in (1, 2):
        dump(tmp_path / f"data_batch_1.{part}", {"data": np.zeros((3, 4)), "labels": list(range(6))})
    assert provider(tmp_path, "default").get_batch(1)["labels"] == list(range(6))


def test_a_folder_of_sub_batches_is_a_list_in_natural_order(tmp_path):
    dump(tmp_path / "batches.meta", {})
    for name in ("part10", "part2", ".DS_Store"):
        dump(tmp_path / "data_batch_0" / name, name)
    assert provider(tmp_path, "default", [0]).get_batch(0) == ["part2", "part10"]


def test_a_memory_provider_serves_the_edits_of_its_subclass(tmp_path):
    class Doubled(LabeledMemoryDataProvider):
        def __init__(self, *arguments):
            LabeledMemoryDataProvider.__init__(self, *arguments)
            for batch in self.data_dic:
                batch["labels"] *= 2

    image_folder(tmp_path)
    epoch, batchnum, batch = Doubled(tmp_path, [1, 2], 1, 2, None, False).get_next_batch()
    assert (epoch, batchnum, batch["labels"].dtype) == (1, 2, np.float32)
    assert batch["labels"].tolist() == [[0], [2], [4], [0], [2]]


@pytest.mark.parametrize("name", ["default", "memory", "labeled-memory", "cifar", "cifar-cropped", "matrices", "image"])
def test_constructing_reads_only_the_meta(tmp_path, name):
    image_folder(tmp_path, num_vis=192, dims=[192, 1])
    (tmp_path / "data_batch_1").write_bytes(b"damaged")
    served = provider(tmp_path, name, crop_border=1)
    with pytest.raises(Exception, match="data_batch_1: truncated"):
        served.get_next_device_batch()


def test_matrices(tmp_path):
    stored = [np.arange(6, dtype=np.float32).reshape(3, 2), np.array([[1, 0]], np.float32)]
    dump(tmp_path / "batches.meta", {"dims": [3, 1], "num_classes": 2})
    dump(tmp_path / "data_batch_1", {"matrices": stored})
    served = provider(tmp_path, "")
    served.get_next_batch()[2][0][...] = 0
    np.testing.assert_equal(served.get_next_device_batch(), (2, 1, stored))
    assert (served.get_data_dims(idx=1), served.get_num_classes()) == (1, 2)
    assert served.describe_preprocessing() == {"version": 1, "class_names": ["0", "1"]}
    with pytest.raises(DataProviderException, match="dataIdx must be 0 to 1"):
        served.get_data_dims(2)


@pytest.mark.parametrize(("name", "cases", "fixed"), [("dummy-cn-12", 512, False), ("dummy-lr-12", 7, True)])
def test_dummies_follow_their_range_and_seed(name, cases, fixed):
    served = provider("", name, [3, 4], seed=1)
    first, second, third = (served.get_next_batch() for _ in range(3))
    assert [batch[:2] for batch in (first, second, third)] == [(1, 3), (1, 4), (2, 3)]
    assert [matrix.shape for matrix in conform(first[2], {0: 12, 1: 1}, "")] == [(12, cases), (1, cases)]
    assert np.array_equal(first[2][0], third[2][0]) == fixed
    np.testing.assert_equal(provider("", name, [3, 4], epoch=2, seed=1).get_next_batch(), third)
    assert not np.array_equal(provider("", name, [3, 4], seed=2).get_next_batch()[2][0], first[2][0])


def test_the_base_dummies_keep_each_dialects_form():
    assert DataProvider.get_instance("", type="dummy-5").get_next_batch()[2]["data"].shape == (512, 5)
    assert provider("", "dummy-labeled-5", dialect=1).get_next_batch()[2]["labels"].shape == (512, 1)
    assert provider("", "dummy-labeled-5", dialect=2).get_next_batch()[2][0].shape == (5, 7)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("1:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cores_respects_the_quota(tmp_path, monkeypatch, groups, files, expected):
    for name, text in {**files, "own": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert cores.usable_cores() == expected
