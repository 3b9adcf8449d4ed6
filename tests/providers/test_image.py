import io

import numpy as np
import pytest
from PIL import Image

from providers import DataProviderException, jpeg
from tests.helpers.batch_folders import columns, crop, decoded, dump, encode, provider

RNG = np.random.default_rng(0)
JPEGS = [encode(RNG.integers(256, size=shape, dtype=np.uint8)) for shape in [(8, 8, 3), (8, 13, 3), (11, 8)]]
MEAN = RNG.integers(256, size=(3, 8, 8)).astype(np.float32)
STDEVS, DIRECTIONS = np.array([1.0, 4, 10]), np.linalg.qr(RNG.normal(size=(3, 3)))[0]


def jpeg_folder(folder, jpegs=JPEGS, labels=None, **meta):
    labels = labels or [[0]] * len(jpegs)
    dump(folder / "data_batch_1" / "data_batch_1.0", {"data": jpegs[:1], "labels": labels[:1]})
    dump(folder / "data_batch_1" / "data_batch_1.1", {"data": jpegs[1:], "labels": labels[1:]})
    standard = {"num_vis": 192, "data_mean": MEAN.reshape(-1, 1), "color_pca": (STDEVS, DIRECTIONS)}
    dump(folder / "batches.meta", {"label_names": list("abcd"), **standard, **meta})


@pytest.mark.parametrize(("scalar_mean", "mean"), [(-1, MEAN[:, 1:7, 1:7]), (100, np.float32(100))])
def test_centre_crops_of_images_of_any_shape(tmp_path, scalar_mean, mean):
    jpeg_folder(tmp_path, [JPEGS[0].decode("latin1"), *JPEGS[1:]])
    served = provider(tmp_path, "image", test=True, inner_size=6, scalar_mean=scalar_mean, color_noise=1)
    data = served.get_next_batch()[2][0]
    crops = [crop(decoded(j), *corner, (6, 6)) for j, corner in zip(JPEGS, [(1, 1), (1, 3), (2, 1)], strict=True)]
    np.testing.assert_array_equal(data, columns(crops - mean))
    np.testing.assert_allclose(served.get_plottable_data(data), np.transpose(crops, (0, 2, 3, 1)) / 255, atol=1e-6)
    assert [served.get_data_dims(idx) for idx in range(3)] == [108, 1, 4]


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0}, {"comment": JPEGS[0]}, {"kind": "PNG"}]
)
def test_decoding_agrees_with_pillows_own_reader(options):
    encoded = encode(np.random.default_rng(1).integers(256, size=(9, 21, 3), dtype=np.uint8), **options)
    np.testing.assert_array_equal(jpeg.decode(encoded, "").transpose(2, 0, 1), decoded(encoded))


def test_stray_bytes_in_a_jpeg_are_passed_over():
    flawed = JPEGS[1][:-2] + bytes(20) + JPEGS[1][-2:]
    np.testing.assert_array_equal(jpeg.decode(flawed, "").transpose(2, 0, 1), decoded(JPEGS[1]))


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_jpegs_of_other_colours_give_rgb(mode):
    Image.open(io.BytesIO(JPEGS[1])).convert(mode).save(file := io.BytesIO(), "JPEG")
    np.testing.assert_array_equal(jpeg.decode(file.getvalue(), ""), Image.open(file).convert("RGB"))


def test_multiview(tmp_path):
    jpeg_folder(tmp_path, JPEGS[1:], [[1, 2, 3], [0]])
    data, vector, matrix = provider(tmp_path, "image", test=True, inner_size=6, multiview_test=1).get_next_batch()[2]
    wide, tall = [(0, 0), (0, 7), (1, 3), (2, 0), (2, 7)], [(0, 0), (0, 2), (2, 1), (5, 0), (5, 2)]
    crops = [
        crop(decoded(image), *corners[view], (6, 6), mirrored)
        for mirrored in (0, 1)
        for view in range(5)
        for image, corners in zip(JPEGS[1:], (wide, tall), strict=True)
    ]
    np.testing.assert_array_equal(data, columns(crops - MEAN[:, 1:7, 1:7]))
    assert vector.tolist() == [[vector[0, 0], 0] * 10]
    assert matrix.T.tolist() == [[0, 1, 1, 1], [1, 0, 0, 0]] * 10


def test_threads_neither_repeat_each_others_crops_nor_change_them(tmp_path):
    jpeg_folder(tmp_path, [JPEGS[1]] * 640)
    one, four = (
        provider(tmp_path, "image", inner_size=6, scalar_mean=0, threads=threads).get_next_batch()[2][0].T
        for threads in ("1", "4")
    )
    np.testing.assert_array_equal(one, four)
    assert len({run.tobytes() for run in np.split(four, 40)}) == 40
    possible = {crop(decoded(JPEGS[1]), y, x, (6, 6), mirrored).tobytes() for y, x, mirrored in np.ndindex(3, 8, 2)}
    assert {case.tobytes() for case in four} == possible


def test_memory_is_recycled_only_when_no_view_of_it_is_left(tmp_path):
    jpeg_folder(tmp_path)
    served = provider(tmp_path, "image", inner_size=4)
    held = served.get_next_device_batch()[2][0].pixels[1:]
    before = held.copy()
    addresses = {served.get_next_device_batch()[2][0].pixels.ctypes.data for _ in range(4)}
    np.testing.assert_array_equal(held, before)
    assert len(addresses) == 1


def test_colour_noise_has_the_datas_covariance(tmp_path):
    jpeg_folder(tmp_path, [JPEGS[0]] * 1500)
    plain, noisy = (provider(tmp_path, "image", color_noise=k).get_next_batch()[2][0] for k in (0, 0.5))
    noise = ((1.5 * noisy - plain) / 0.5).reshape(3, 64, -1)
    np.testing.assert_allclose(noise, np.broadcast_to(noise[:, :1], noise.shape), atol=1e-3)
    np.testing.assert_allclose(np.cov(DIRECTIONS.T @ noise[:, 0] / STDEVS[:, None]), np.eye(3), atol=0.12)


@pytest.mark.parametrize("offset", [0, 1])
def test_labels(tmp_path, offset):
    jpeg_folder(tmp_path, labels=[[], [np.int64(1)], [0, 2]], label_offset=offset)
    served = provider(tmp_path, "image")
    batches = [served.get_next_device_batch()[2] for _ in range(12)]
    assert {tuple(batch[1][0] - offset) for batch in batches} == {(-1, 1, 0), (-1, 1, 2)}
    assert [(np.flatnonzero(case) - offset).tolist() for case in batches[0][2].T] == [[], [1], [0, 2]]


@pytest.mark.parametrize(
    ("image", "labels", "message"),
    [
        (JPEGS[1][:-40], [0], "the image is damaged"),
        (b"text", [0], r"the image is damaged \(no JPEG header\)"),
        (encode(np.zeros((7, 9), np.uint8)), [0], r"the image is 7x9 \(height x width\), smaller than the crop of 8x8"),
        (encode(np.zeros((20, 20, 3), np.uint8)), [0], "the image is above the limit of 300 pixels"),
        (JPEGS[0], [4], "the label 4 is not one of the meta's 4 classes"),
    ],
    ids=["truncated", "text", "small", "large", "label"],
)
def test_a_bad_case_is_named(tmp_path, monkeypatch, image, labels, message):
    monkeypatch.setattr(jpeg, "MAX_IMAGE_PIXELS", 300)
    jpeg_folder(tmp_path, [*JPEGS, image], [[0], [0], [0], labels])
    with pytest.raises(DataProviderException, match=f"data_batch_1, case 3: {message}"):
        provider(tmp_path, "image").get_next_device_batch()
