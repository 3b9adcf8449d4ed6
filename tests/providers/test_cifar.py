import numpy as np
import pytest

from providers import CIFARDataProvider, CroppedCIFARDataProvider, DataProviderException, PixelBatch, Recipe
from tests.helpers.batch_folders import columns, crop, dump, image_folder, labels_of, provider

CORNERS = [(0, 0), (0, 2), (1, 1), (2, 0), (2, 2)]


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize(
    ("shape", "meta"),
    [((3, 8, 8), {}), ((1, 7, 7), {}), ((4, 6, 6), {"num_colors": 4}), ((2, 5, 9), {"img_size": (5, 9)})],
)
def test_dialect_1_serves_whole_images_minus_the_mean(tmp_path, shape, meta, dtype):
    images, mean = image_folder(tmp_path, shape, dtype=dtype, **meta)
    served = provider(tmp_path, "cifar", dialect=1)
    data, labels = served.get_next_batch()[2]
    assert data.dtype == labels.dtype == np.float32
    np.testing.assert_array_equal(data, columns(images[1] - mean))
    assert labels.tolist() == [labels_of(5)]
    assert served.get_data_shape(0) == shape
    assert not hasattr(served, "num_views")
    assert isinstance(served.get_next_device_batch()[2][0], PixelBatch) == served.has_8bit_images == (dtype == np.uint8)


@pytest.mark.parametrize(
    ("name", "params", "offset", "views"),
    [
        ("cifar", {"inner_size": 6}, 1, [(1, 1, 0)]),
        ("cifar", {"inner_size": 6, "scalar_mean": "3"}, -3, [(1, 1, 0)]),
        ("cifar", {"inner_size": 6, "multiview_test": 1}, 1, [(y, x, 0) for y in range(3) for x in range(3)]),
        ("cifar-cropped", {"crop_border": 1}, 0, [(1, 1, 0)]),
        ("cifar-cropped", {"crop_border": 1, "multiview_test": 1}, 0, [(*c, m) for m in (0, 1) for c in CORNERS]),
    ],
)
def test_test_views(tmp_path, name, params, offset, views):
    images, mean = image_folder(tmp_path)
    served = provider(tmp_path, name, test=True, **params)
    data, labels = served.get_next_batch()[2]
    centre = mean[:, 1:7, 1:7]
    crops = [crop(image, top, left, (6, 6), mirrored) for top, left, mirrored in views for image in images[1]]
    np.testing.assert_array_equal(data, columns(crops - centre + offset))
    assert labels.tolist() == [labels_of(5) * len(views)]
    np.testing.assert_allclose(served.get_plottable_data(data), np.transpose(crops, (0, 2, 3, 1)) / 255, atol=1e-6)
    description = served.describe_preprocessing()
    np.testing.assert_array_equal(description.pop("mean"), centre)
    assert description == {
        "version": 1,
        "class_names": ["a", "b", "c"],
        "stored_shape": [3, 8, 8],
        "crop_shape": [3, 6, 6],
        "offset": offset,
        "pixel_type": "uint8",
        "task": "classes",
        "recipe": Recipe(8, 8, 3).describe(),
        "views": {"cifar": 9, "cifar-cropped": 10}[name],
    }


def test_dialect_2_needs_no_img_size_and_adds_one(tmp_path):
    images, mean = image_folder(tmp_path)
    data = provider(tmp_path, "cifar", test=True, dialect=2).get_next_batch()[2][0]
    np.testing.assert_array_equal(data, columns(images[1] + (1 - mean)))


@pytest.mark.parametrize(("meta", "params", "mirrors"), [({}, {}, 2), ({"mirror": 0}, {}, 1), ({}, {"mirror": "0"}, 1)])
def test_training_crops_cover_every_placement(tmp_path, meta, params, mirrors):
    images, mean = image_folder(tmp_path, (2, 6, 9), cases=300, img_size=(6, 9), **meta)
    batch = provider(tmp_path, "cifar-cropped", crop_border=1, **params).get_next_device_batch()[2][0]
    placements = batch.placements.tolist()
    assert {tuple(row[1:]) for row in placements} == set(np.ndindex(3, 3, mirrors))
    crops = [crop(images[1][image], top, left, (4, 7), mirrored) for image, top, left, mirrored in placements]
    np.testing.assert_array_equal(batch.to_matrix(), columns(crops - mean[:, 1:5, 1:8]))


def test_crops_depend_on_seed_epoch_and_batch_alone(tmp_path):
    image_folder(tmp_path, cases=20)
    unbroken = provider(tmp_path, "cifar", [1, 2], inner_size=4, seed=5)
    batches = [unbroken.get_next_device_batch()[2][0] for _ in range(4)]
    assert len({batch.placements.tobytes() for batch in batches}) == 4
    for seed in (5, 6):
        resumed = provider(tmp_path, "cifar", [1, 2], epoch=2, batchnum=2, inner_size=4, seed=seed)
        assert np.array_equal(resumed.get_next_batch()[2][0], batches[3].to_matrix()) == (seed == 5)


def test_batches_stay_resident_while_the_budget_lasts(tmp_path):
    image_folder(tmp_path, (3, 32, 32), cases=200)
    served = provider(tmp_path, "cifar", [1, 2], cache_mb="1")
    batches = [served.get_next_device_batch()[2][0] for _ in range(4)]
    assert [batch.resident for batch in batches] == [True, False, True, False]
    assert batches[0].pixels is batches[2].pixels
    assert not np.shares_memory(batches[1].pixels, batches[3].pixels)


def test_rows_in_a_folder_of_sub_batches(tmp_path):
    images, mean = image_folder(tmp_path)
    for part, rows in enumerate(np.split(images[1].reshape(5, -1), [2])):
        dump(tmp_path / "data_batch_3" / str(part), {"data": rows, "labels": [part] * len(rows)})
    data, labels = provider(tmp_path, "cifar", [3]).get_next_batch()[2]
    np.testing.assert_array_equal(data, columns(images[1] - mean))
    assert labels.tolist() == [[0, 0, 1, 1, 1]]


def test_cases_that_are_no_images(tmp_path):
    values, mean = image_folder(tmp_path, (10,))
    served = provider(tmp_path, "cifar")
    np.testing.assert_array_equal(served.get_next_device_batch()[2][0], (values[1] - mean).T)
    assert (served.get_data_shape(0), served.get_data_dims()) == (None, 10)


def test_an_overridden_get_next_batch_is_what_the_trainer_gets(tmp_path):
    class Halved(CIFARDataProvider):
        def get_next_batch(self):
            epoch, batchnum, matrices = CIFARDataProvider.get_next_batch(self)
            for matrix in matrices:
                matrix /= 2
            return epoch, batchnum, matrices

    images, mean = image_folder(tmp_path)
    served = Halved(tmp_path, [1])
    for _ in range(2):
        np.testing.assert_array_equal(served.get_next_device_batch()[2][0], columns(images[1] - mean) / 2)
    assert not served.has_8bit_images
    assert "mean" not in served.describe_preprocessing()


def test_edits_of_data_dic_are_served(tmp_path):
    images, mean = image_folder(tmp_path)
    plain = CIFARDataProvider(tmp_path, [1])
    plain.data_dic[0]["data"] *= 2
    np.testing.assert_array_equal(plain.get_next_device_batch()[2][0], 2 * columns(images[1] - mean))

    cropped = CroppedCIFARDataProvider(tmp_path, [1], dp_params={"crop_border": 1}, test=True)
    cropped.get_next_device_batch()
    cropped.data_dic[0]["data"][...] = 7
    cropped.data_mean = 3
    batch = cropped.get_next_device_batch()[2][0]
    assert not batch.resident
    np.testing.assert_array_equal(batch.to_matrix(), np.full((108, 5), 4))
    assert [buffer.shape for buffer in cropped.cropped_data] == [(108, 5)] * 2


@pytest.mark.parametrize(
    ("name", "params", "meta", "batch", "message"),
    [
        ("cifar", {"inner_size": 9}, {}, {}, "--inner-size=9 doesn't fit images of 8x8"),
        ("cifar-cropped", {}, {}, {}, "--crop-border=4 doesn't fit.*Use 0 to 3"),
        ("cifar", {}, {"img_size": 5}, {}, "img_size=5 .* don't fit images of 192 values"),
        ("cifar", {}, {"data_mean": np.full(192, np.nan)}, {}, "'data_mean' holds NaN"),
        ("cifar", {}, {}, {"data": np.zeros((100, 2))}, r"data_batch_1: 'data' has shape \(100, 2\)"),
        ("cifar", {}, {}, {"data": np.zeros((192, 0))}, "data_batch_1: the batch is empty"),
        ("cifar", {}, {}, {"data": [b"JPEG"] * 2}, "Use --data-provider image"),
        ("image", {}, {"num_vis": 192}, {}, "Use --data-provider cifar"),
        ("cifar", {}, {}, {"labels": [0]}, "2 images but 1 labels"),
        ("cifar", {}, {}, {"labels": ["cat", "dog"]}, "'labels' must be an array of numbers"),
    ],
)
def test_mistakes_are_named(tmp_path, name, params, meta, batch, message):
    image_folder(tmp_path, **meta)
    dump(tmp_path / "data_batch_1", {"data": np.zeros((192, 2)), "labels": [0, 1]} | batch)
    with pytest.raises(DataProviderException, match=message):
        provider(tmp_path, name, **params).get_next_device_batch()
